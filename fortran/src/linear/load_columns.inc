    !! Copies rows of a part in Fortran order into a tile in that order, and multiplies by `coef`.
    type(design_type), intent(in) :: design
    type(view_type), intent(in) :: part
    integer(int64), intent(in) :: first  !! Row of the part, from 0
    integer, intent(in) :: rows, done  !! And the rows that the tile holds already
    real(real64), intent(in) :: coef(design%padded)
    real(real64), intent(inout), contiguous :: z(:, :), predictor(:)
    real(wp), pointer, contiguous :: x(:)
    integer :: j

    call c_f_pointer(address_of(part, first), x, [rows + design%last_column * part%column_step])
    predictor(done + 1:done + rows) = merge(coef(design%width), 0.0_real64, design%intercept)
    if (design%intercept) z(done + 1:done + rows, design%width) = 1
    do j = 1, design%features
      if (mod(j, lanes) == 1) call fetch(x, design%columns(j:min(j + lanes - 1, design%features)))
      call copy_column(x(design%columns(j) * part%column_step + 1:), design%centre(j), &
                       design%factor(j), coef(j), z(done + 1:, j), predictor(done + 1:))
    end do

  contains

    subroutine fetch(x, columns)
      !! Stands for a prefetch. One short run at a time would wait for memory at each start.
      real(wp), intent(in), contiguous :: x(:)
      integer(int64), intent(in), contiguous :: columns(:)
      real(wp), volatile :: sink
      real(wp) :: total
      integer :: i, j

      total = 0
      do j = 1, size(columns)
        do i = 1, rows, 512 / storage_size(x)
          total = total + x(columns(j) * part%column_step + i)
        end do
      end do
      sink = total
    end subroutine fetch

    subroutine copy_column(x, centre, factor, coef, z, predictor)
      real(wp), intent(in) :: x(rows)
      real(real64), value :: centre, factor, coef
      real(real64), intent(inout) :: z(rows), predictor(rows)
      integer :: i

      do i = 1, rows
        z(i) = (x(i) - centre) * factor
        predictor(i) = predictor(i) + coef * z(i)
      end do
    end subroutine copy_column
