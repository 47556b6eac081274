module athena_py__lasso
  !! The minimum of a quadratic with an l1 penalty.
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__cholesky, only: factorise, force_factor, solve
  implicit none (type, external)
  private
  public :: minimise_lasso

  integer, parameter :: rounds = 200, sweeps = 30

contains

  subroutine minimise_lasso(n, hessian, gradient, start, l1, coef)
    !! Coordinate descent finds the signs, and a solve on their support then finds the values.
    integer, intent(in) :: n
    real(real64), intent(in) :: hessian(n, n), l1(n)
    real(real64), intent(in) :: gradient(n), start(n)  !! The quadratic's gradient, and where
    real(real64), intent(out) :: coef(n)
    real(real64) :: slope(n)
    integer :: round, j

    coef = start
    slope = gradient
    do round = 1, rounds
      call descend_coordinates(n, hessian, l1, coef, slope)
      call solve_on(pack([(j, j=1, n)], coef /= 0 .or. l1 == 0))
      slope = 0
      do j = 1, n
        if (coef(j) /= start(j)) slope = slope + (coef(j) - start(j)) * hessian(:, j)
      end do
      slope = gradient + slope
      if (.not. any(coef == 0 .and. l1 > 0 .and. abs(slope) > l1 * (1 + 1.0e-11_real64))) return
    end do

  contains

    subroutine solve_on(support)
      integer, intent(in) :: support(:)
      real(real64), allocatable :: lower(:, :)
      real(real64), dimension(size(support)) :: diagonal, kept, pull, sizes
      real(real64) :: least_pivot
      integer :: m, k

      m = size(support)
      if (m == 0) return
      lower = hessian(support, support)
      call factorise(m, lower, sizes, least_pivot)
      if (.not. least_pivot >= 1.0e-13_real64) then
        diagonal = [(hessian(support(k), support(k)), k=1, m)]
        where (.not. diagonal > 0) diagonal = 1
        call force_factor(m, hessian(support, support), diagonal, lower, sizes)
      end if
      kept = coef(support)
      pull = slope(support) + sign(l1(support), kept)
      call descend_face(m, lower, l1(support), kept, pull)
      coef(support) = kept
    end subroutine solve_on

  end subroutine minimise_lasso

  subroutine descend_coordinates(n, hessian, l1, coef, gradient)
    !! On a quadratic with an l1 penalty. Stops early once a sweep changes no sign.
    integer, intent(in) :: n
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

  subroutine descend_face(n, lower, l1, coef, gradient)
    !! Newton's step with the signs held. A penalised coefficient that reaches zero stays there, and
    !! the step goes on without it.
    integer, intent(in) :: n
    real(real64), intent(inout) :: lower(n, n)  !! The Hessian's factor; destroyed
    real(real64), intent(in) :: l1(n)
    real(real64), intent(inout) :: coef(n), gradient(n)  !! With the penalty's; destroyed
    real(real64) :: signs(n), step(n), length
    integer :: first, j

    signs = merge(sign(1.0_real64, coef), 0.0_real64, l1 > 0)
    do
      step = -gradient
      call solve(n, lower, step)
      first = 0
      length = 1
      do j = 1, n
        if (signs(j) * step(j) < 0 .and. signs(j) * (coef(j) + length * step(j)) < 0) then
          first = j
          length = max(0.0_real64, -coef(j) / step(j))
        end if
      end do
      coef = coef + length * step
      if (first == 0) return
      gradient = (1 - length) * gradient
      coef(first) = 0
      gradient(first) = 0
      call isolate(n, lower, first)
    end do
  end subroutine descend_face

  pure subroutine isolate(n, lower, j)
    !! The factor once row and column j of its matrix are the identity's, by rotations.
    integer, intent(in) :: n, j
    real(real64), intent(inout) :: lower(n, n)
    real(real64) :: spare(n), cosine, sine, entry
    integer :: i, k

    spare = lower(:, j)
    lower(j, :j) = 0
    lower(j:, j) = 0
    lower(j, j) = 1
    do k = j + 1, n
      if (spare(k) == 0) cycle
      entry = hypot(lower(k, k), spare(k))
      cosine = lower(k, k) / entry
      sine = spare(k) / entry
      do i = k, n
        entry = lower(i, k)
        lower(i, k) = cosine * entry + sine * spare(i)
        spare(i) = cosine * spare(i) - sine * entry
      end do
    end do
  end subroutine isolate

end module athena_py__lasso
