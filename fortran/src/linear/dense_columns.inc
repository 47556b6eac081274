  ! Products with a tile that is borrowed in Fortran order. Columns go four at a time, which keeps
  ! memory busier than one does; where they run out, the last one stands in.

  subroutine multiply_columns/**/BITS(design, tile, coef, predictor)
    type(design_type), intent(in) :: design
    type(tile_type), intent(in) :: tile
    real(real64), intent(in) :: coef(design%padded)
    real(real64), intent(out) :: predictor(tile%rows)
    real(real/**/BITS), pointer, contiguous :: x(:)
    integer(int64) :: at(4)
    integer :: first, j(4), k

    call c_f_pointer(transfer(tile%borrowed%address, c_null_ptr), x, &
                     [design%last_column * tile%borrowed%column_step + tile%rows])
    predictor = 0
    do first = 0, design%features - 1, 4
      j = min(first + [1, 2, 3, 4], design%features)
      at = design%columns(j) * tile%borrowed%column_step + 1
      call four(tile%rows, x(at(1):), x(at(2):), x(at(3):), x(at(4):), &
                [(design%centre(j(k)), k=1, 4)], [(design%factor(j(k)), k=1, 4)], &
                [(merge(coef(j(k)), 0.0_real64, j(k) == first + k), k=1, 4)], predictor)
    end do

  contains

    subroutine four(n, x1, x2, x3, x4, centre, factor, coef, predictor)
      integer, value :: n
      real(real/**/BITS), intent(in), dimension(n) :: x1, x2, x3, x4
      real(real64), intent(in), dimension(4) :: centre, factor, coef
      real(real64), intent(inout) :: predictor(n)

      predictor = predictor + (coef(1) * ((x1 - centre(1)) * factor(1)) &
                               + coef(2) * ((x2 - centre(2)) * factor(2)) &
                               + coef(3) * ((x3 - centre(3)) * factor(3)) &
                               + coef(4) * ((x4 - centre(4)) * factor(4)))
    end subroutine four

  end subroutine multiply_columns/**/BITS

  subroutine add_columns/**/BITS(design, tile, weights, total)
    type(design_type), intent(in) :: design
    type(tile_type), intent(in) :: tile
    real(real64), intent(in) :: weights(tile%rows)
    real(real64), intent(inout) :: total(design%padded)
    real(real/**/BITS), pointer, contiguous :: x(:)
    real(real64) :: sums(4)
    integer(int64) :: at(4)
    integer :: first, j(4), k

    call c_f_pointer(transfer(tile%borrowed%address, c_null_ptr), x, &
                     [design%last_column * tile%borrowed%column_step + tile%rows])
    do first = 0, design%features - 1, 4
      j = min(first + [1, 2, 3, 4], design%features)
      at = design%columns(j) * tile%borrowed%column_step + 1
      call four(tile%rows, x(at(1):), x(at(2):), x(at(3):), x(at(4):), &
                [(design%centre(j(k)), k=1, 4)], [(design%factor(j(k)), k=1, 4)], weights, sums)
      total(first + 1:j(4)) = total(first + 1:j(4)) + sums(:j(4) - first)
    end do

  contains

    subroutine four(n, x1, x2, x3, x4, centre, factor, weights, sums)
      integer, value :: n
      real(real/**/BITS), intent(in), dimension(n) :: x1, x2, x3, x4
      real(real64), intent(in) :: centre(4), factor(4), weights(n)
      real(real64), intent(out) :: sums(4)
      real(real64) :: s1, s2, s3, s4
      integer :: i

      s1 = 0
      s2 = 0
      s3 = 0
      s4 = 0
      !$omp simd reduction(+:s1, s2, s3, s4)
      do i = 1, n
        s1 = s1 + weights(i) * ((x1(i) - centre(1)) * factor(1))
        s2 = s2 + weights(i) * ((x2(i) - centre(2)) * factor(2))
        s3 = s3 + weights(i) * ((x3(i) - centre(3)) * factor(3))
        s4 = s4 + weights(i) * ((x4(i) - centre(4)) * factor(4))
      end do
      sums = [s1, s2, s3, s4]
    end subroutine four

  end subroutine add_columns/**/BITS
