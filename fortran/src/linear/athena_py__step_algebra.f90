module athena_py__step_algebra
  !! Work on vectors of coefficients between passes. BLAS would wake its own threads for long ones,
  !! and they would then spin against those of the next pass.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  implicit none (type, external)
  private
  public :: descend_coordinates, inner_product, subtract_share

contains

  real(real64) function inner_product(a, b) result(total)
    real(real64), intent(in), contiguous :: a(:), b(:)
    integer(int64) :: i

    total = 0
    !$omp simd reduction(+:total)
    do i = 1, size(a, kind=int64)
      total = total + a(i) * b(i)
    end do
  end function inner_product

  subroutine subtract_share(probe, direction, factor, offset, vector, share)
    !! One turn of either loop of the L-BFGS recursion.
    real(real64), intent(in), contiguous :: probe(:), direction(:)
    real(real64), intent(in) :: factor, offset
    real(real64), intent(inout), contiguous :: vector(:)
    real(real64), intent(out) :: share

    share = factor * inner_product(probe, vector) - offset
    vector = vector - share * direction
  end subroutine subtract_share

  subroutine descend_coordinates(n, hessian, l1, sweeps, coef, gradient)
    !! Coordinate descent on a quadratic with an l1 penalty. Stops early once a sweep changes no sign.
    integer, intent(in) :: n, sweeps
    real(real64), intent(in) :: hessian(n, n), l1(n)
    real(real64), intent(inout) :: coef(n), gradient(n)  !! The quadratic's gradient at `coef`
    real(real64) :: pull, moved
    integer :: sweep, j
    logical :: settled

    do sweep = 1, sweeps
      settled = .true.
      do j = 1, n
        if (hessian(j, j) <= 0) cycle
        pull = hessian(j, j) * coef(j) - gradient(j)
        moved = sign(max(abs(pull) - l1(j), 0.0_real64), pull) / hessian(j, j)
        if (moved == coef(j)) cycle
        if (l1(j) > 0 .and. moved * coef(j) <= 0) settled = .false.
        gradient = gradient + (moved - coef(j)) * hessian(:, j)
        coef(j) = moved
      end do
      if (settled) return
    end do
  end subroutine descend_coordinates

end module athena_py__step_algebra
