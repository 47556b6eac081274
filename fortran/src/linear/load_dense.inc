    !! Copies rows of one part into a tile, less `centre` and times `factor`.
    type(design_type), intent(in) :: design
    type(view_type), intent(in) :: part
    integer(int64), intent(in) :: first  !! Row of the part, from 0
    integer, intent(in) :: rows
    real(real64), intent(inout) :: z(design%padded, rows)
    real(wp), pointer, contiguous :: x(:)
    real(real64) :: centre(lanes), factor(lanes)
    integer(int64) :: at, row_step, column_step
    integer :: i, j, k, run

    row_step = part%row_step
    column_step = part%column_step
    call c_f_pointer(address_of(part, first), x, &
                     [(rows - 1) * row_step + design%last_column * column_step + 1])
    if (column_step == 1) then
      do i = 1, rows
        do run = 1, size(design%runs)
          j = design%runs(run) - 1
          at = (i - 1) * row_step + design%columns(j + 1)
          !$omp simd
          do k = 1, lanes
            z(j + k, i) = (x(at + k) - design%centre(j + k)) * design%factor(j + k)
          end do
        end do
      end do
    else
      do run = 1, size(design%runs)
        j = design%runs(run) - 1
        centre = design%centre(j + 1:j + lanes)
        factor = design%factor(j + 1:j + lanes)
        do i = 1, rows
          at = (i - 1) * row_step + design%columns(j + 1) * column_step + 1
          !$omp simd
          do k = 1, lanes
            z(j + k, i) = (x(at + (k - 1) * column_step) - centre(k)) * factor(k)
          end do
        end do
      end do
    end if
    do k = 1, size(design%singles)
      j = design%singles(k)
      at = design%columns(j) * column_step + 1
      !$omp simd
      do i = 1, rows
        z(j, i) = (x(at + (i - 1) * row_step) - design%centre(j)) * design%factor(j)
      end do
    end do
