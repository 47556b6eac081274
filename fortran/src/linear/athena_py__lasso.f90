module athena_py__lasso
  !! Coordinate descent on a quadratic with an l1 penalty: the inside of a proximal Newton step.
  use, intrinsic :: iso_fortran_env, only: real64
  implicit none (type, external)
  private
  public :: descend_coordinates

contains

  subroutine descend_coordinates(n, hessian, l1, sweeps, coef, gradient)
    !! Stops early once a sweep changes no sign.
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

end module athena_py__lasso
