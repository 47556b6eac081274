    !! Copies rows of one part into a tile, less `centre` and times `factor`.
    type(design_type), intent(in) :: design
    type(view_type), intent(in) :: part
    integer(int64), intent(in) :: first  !! Row of the part, from 0
    integer, intent(in) :: rows
    real(real64), intent(inout) :: z(design%padded, rows)
    real(wp), pointer, contiguous :: x(:)

    call c_f_pointer(address_of(part, first), x, &
                     [(rows - 1) * part%row_step + design%last_column * part%column_step + 1])
    if (part%column_step == 1) then
      call copy_rows(x, part%row_step, design%columns, design%centre, design%factor, design%runs)
    else
      call copy_runs(x, part%row_step, part%column_step, design%columns, design%centre, &
                     design%factor, design%runs)
    end if
    call copy_singles(x, part%row_step, part%column_step, design%columns, design%centre, &
                      design%factor, design%singles)
    if (design%intercept) z(design%width, :) = 1

  contains

    subroutine copy_rows(x, row_step, columns, centre, factor, runs)
      !! A row from each quarter at a time, as in dense_rows.inc. The last row may stand in.
      real(wp), intent(in), contiguous :: x(:)
      integer(int64), value :: row_step
      integer(int64), intent(in), contiguous :: columns(:)
      real(real64), intent(in), contiguous :: centre(:), factor(:)
      integer, intent(in), contiguous :: runs(:)
      integer(int64) :: quarter, i(4), at(4), row, j, k
      integer :: run

      quarter = (rows + 3) / 4
      do row = 1, quarter
        i = min(row + quarter * [0, 1, 2, 3], int(rows, int64))
        at = (i - 1) * row_step
        !GCC$ unroll 1
        do run = 1, size(runs)
          j = runs(run) - 1
          associate (column => (columns(j + 1)))
            !GCC$ ivdep
            !GCC$ unroll 1
            do k = 1, lanes
              associate (c => (centre(j + k)), f => (factor(j + k)))
                z(j + k, i(1)) = (x(at(1) + column + k) - c) * f
                z(j + k, i(2)) = (x(at(2) + column + k) - c) * f
                z(j + k, i(3)) = (x(at(3) + column + k) - c) * f
                z(j + k, i(4)) = (x(at(4) + column + k) - c) * f
              end associate
            end do
          end associate
        end do
      end do
    end subroutine copy_rows

    subroutine copy_runs(x, row_step, column_step, columns, centres, factors, runs)
      real(wp), intent(in), contiguous :: x(:)
      integer(int64), value :: row_step, column_step
      integer(int64), intent(in), contiguous :: columns(:)
      real(real64), intent(in), contiguous :: centres(:), factors(:)
      integer, intent(in), contiguous :: runs(:)
      real(real64) :: centre(lanes), factor(lanes)
      integer(int64) :: at, i, j, k
      integer :: run

      do run = 1, size(runs)
        j = runs(run) - 1
        centre = centres(j + 1:j + lanes)
        factor = factors(j + 1:j + lanes)
        do i = 1, rows
          at = (i - 1) * row_step + columns(j + 1) * column_step + 1
          !GCC$ ivdep
          !GCC$ unroll 1
          do k = 1, lanes
            z(j + k, i) = (x(at + (k - 1) * column_step) - centre(k)) * factor(k)
          end do
        end do
      end do
    end subroutine copy_runs

    subroutine copy_singles(x, row_step, column_step, columns, centres, factors, singles)
      real(wp), intent(in), contiguous :: x(:)
      integer(int64), value :: row_step, column_step
      integer(int64), intent(in), contiguous :: columns(:)
      real(real64), intent(in), contiguous :: centres(:), factors(:)
      integer, intent(in), contiguous :: singles(:)
      integer(int64) :: at, i, j, k

      do k = 1, size(singles)
        j = singles(k)
        at = columns(j) * column_step + 1
        do i = 1, rows
          z(j, i) = (x(at + (i - 1) * row_step) - centres(j)) * factors(j)
        end do
      end do
    end subroutine copy_singles
