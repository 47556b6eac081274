module athena_py__divergence
  !! What one bin adds to a distance between a mixture m and a target q, with its derivatives in m.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64, wp => real64
  use athena_py__formula, only: formula_type
  use athena_py__residual_losses, only: mse_loss_type
  implicit none (type, external)
  private

  integer, parameter, public :: unknown_term = 0, square_term = 1, hellinger_term = 2
  integer, parameter, public :: topsoe_term = 3, probsymm_term = 4, jeffreys_term = 5
  integer, parameter, public :: affinity_term = 6

  ! All terms but the square need m to be above zero; only Jeffreys' needs q to be.
  real(wp), parameter, public :: bin_floor = 1.0e-20_wp
  ! Below this value of (m - q) / (m + q), logarithms cancel and eight terms of a series are exact.
  real(wp), parameter :: near = 0.1_wp
  integer, parameter :: orders(8) = [1, 2, 3, 4, 5, 6, 7, 8]

  type, public, extends(formula_type) :: divergence_type
    integer :: term = unknown_term
    real(wp) :: lift = 0  !! Added to m, if the caller has not floored it
    real(wp) :: empty_target = 0, cushion = 0
      !! Where q is 0, the steepest terms take the first for q, and add the second to m
  contains
    procedure :: evaluate, evaluate_block64
  end type divergence_type

contains

  subroutine evaluate(this, predicted, expected, value, slope, curvature)
    class(divergence_type), intent(in) :: this
    real(wp), intent(in) :: predicted(:), expected(:)
    real(wp), intent(out) :: value(:), slope(:), curvature(:)

    call evaluate_block64(this, size(value), 1, predicted, expected, 1.0_wp, value, slope, &
                          curvature)
  end subroutine evaluate

  subroutine evaluate_block64(this, n, width, predicted, expected, scale, value, slope, curvature)
    class(divergence_type), intent(in) :: this
    integer, intent(in) :: n, width
    real(wp), intent(in) :: predicted(n), expected(n), scale
    real(wp), intent(out) :: value(n)
    real(wp), intent(out), optional :: slope(n), curvature(n)
    type(mse_loss_type) :: square
    type(divergence_type) :: own  ! A copy, which the compiler knows that the loops do not change
    real(wp) :: first, second
    integer :: i

    own%term = this%term
    own%lift = this%lift
    own%empty_target = this%empty_target
    own%cushion = this%cushion
    ! The compiler makes a loop for each term and set of outputs, without the work not wanted.
    if (own%term == square_term) then
      call square%evaluate_block(n, width, predicted, expected, scale, value, slope, curvature)
    else if (present(slope)) then
      do i = 1, n
        call formula(own, predicted(i), expected(i), value(i), first, second)
        slope(i) = scale * first
        if (present(curvature)) curvature(i) = scale * second
      end do
    else
      do i = 1, n
        call formula(own, predicted(i), expected(i), value(i), first, second)
      end do
    end if
  end subroutine evaluate_block64

  pure subroutine formula(this, mixture, q, loss, slope, curvature)
    type(divergence_type), intent(in) :: this
    real(wp), value :: mixture, q
    real(wp), intent(out) :: loss, slope, curvature
    real(wp) :: m, padded_m, padded_q

    m = mixture + this%lift
    padded_m = merge(m + this%cushion, m, q == 0)
    padded_q = merge(this%empty_target, q, q == 0)
    if (this%term == hellinger_term) then
      call hellinger(padded_m, padded_q, loss, slope, curvature)
    else if (this%term == topsoe_term) then
      call topsoe(m, q, loss, slope, curvature)
    else if (this%term == probsymm_term) then
      call probsymm(m, q, loss, slope, curvature)
    else if (this%term == jeffreys_term) then
      call jeffreys(padded_m, padded_q, loss, slope, curvature)
    else
      call affinity(padded_m, padded_q, loss, slope, curvature)
    end if
  end subroutine formula

  pure subroutine hellinger(m, q, loss, slope, curvature)
    !! (sqrt(m) - sqrt(q))**2 / 2, without subtracting the roots.
    real(wp), intent(in) :: m, q
    real(wp), intent(out) :: loss, slope, curvature
    real(wp) :: root_m, root_q, inverse, relative

    root_m = sqrt(m)
    root_q = sqrt(q)
    inverse = 1 / (root_m * (root_m + root_q))
    relative = (m - q) * inverse
    loss = 0.5_wp * (relative * root_m)**2
    slope = 0.5_wp * relative
    associate (inverse_root => inverse * (root_m + root_q))
      curvature = 0.25_wp * (root_q * inverse_root) * inverse_root**2
    end associate
  end subroutine hellinger

  pure subroutine affinity(m, q, loss, slope, curvature)
    !! -sqrt(m q)
    real(wp), intent(in) :: m, q
    real(wp), intent(out) :: loss, slope, curvature

    associate (inverse => 1 / m)
      associate (ratio => sqrt(q * inverse))
        loss = -ratio * m
        slope = -0.5_wp * ratio
        curvature = 0.25_wp * ratio * inverse
      end associate
    end associate
  end subroutine affinity

  pure subroutine topsoe(m, q, loss, slope, curvature)
    !! m ln(2m / (m + q)) + q ln(2q / (m + q))
    real(wp), intent(in) :: m, q
    real(wp), intent(out) :: loss, slope, curvature
    real(wp) :: inverse, x

    inverse = 1 / (m + q)
    x = (m - q) * inverse
    slope = ln(2 * m * inverse)
    loss = m * slope + q * ln(2 * q * inverse + tiny(q))
    associate (series => even_series(x, 0.5_wp / (orders * (2 * orders - 1))))
      loss = merge((m - q) * x * series, loss, abs(x) < near)
    end associate
    curvature = q * inverse / m
  end subroutine topsoe

  pure subroutine probsymm(m, q, loss, slope, curvature)
    !! 2 (m - q)**2 / (m + q)
    real(wp), intent(in) :: m, q
    real(wp), intent(out) :: loss, slope, curvature
    real(wp) :: inverse, x

    inverse = 1 / (m + q)
    x = (m - q) * inverse
    loss = 2 * (m - q) * x
    slope = 2 * x * (2 - x)
    curvature = 16 * (q * inverse)**2 * inverse
  end subroutine probsymm

  pure subroutine jeffreys(m, q, loss, slope, curvature)
    !! (m - q) ln(m / q)
    real(wp), intent(in) :: m, q
    real(wp), intent(out) :: loss, slope, curvature
    real(wp) :: inverse, x, logarithm

    inverse = 1 / m
    x = (m - q) / (m + q)
    logarithm = -ln(at_least(q * inverse, tiny(q)))
    logarithm = merge(x * even_series(x, 2.0_wp / (2 * orders - 1)), logarithm, abs(x) < near)
    loss = (m - q) * logarithm
    slope = logarithm + (m - q) * inverse
    curvature = (m + q) * inverse * inverse
  end subroutine jeffreys

  pure real(wp) function even_series(x, c) result(total)
    !! c(1) + c(2) x**2 + c(3) x**4 + ...
    real(wp), intent(in) :: x, c(size(orders))

    associate (z => x * x)
      total = c(5) + z * (c(6) + z * (c(7) + z * c(8)))
      total = c(1) + z * (c(2) + z * (c(3) + z * (c(4) + z * total)))
    end associate
  end function even_series

#include "../pointwise/numerics.inc"

end module athena_py__divergence
