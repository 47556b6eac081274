module athena_py__item_likelihoods
  !! Likelihoods as the solver takes them: scaled so that each item's best is near 1.
  !!
  !! Only the sum of their logarithms is ever needed, and in so narrow a range eight can be
  !! multiplied without underflow. That saves seven logarithms in eight.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64, wp => real64
  use athena_py__column_products, only: band
  use athena_py__formula, only: formula_type
  use athena_py__matching_losses, only: mass_floor
  implicit none (type, external)
  private
  public :: scale_items

  ! Out of reach of a minimum, where each item's mixture is about 1 / items or more.
  real(wp), parameter :: least = 1.0e-36_wp

  type, public, extends(formula_type) :: log_score_type
    !! -ln(predicted). Only the sum of a block's values has a meaning.
  contains
    procedure :: evaluate, evaluate_block64
  end type log_score_type

contains

  subroutine evaluate(this, predicted, expected, value, slope, curvature)
    class(log_score_type), intent(in) :: this
    real(wp), intent(in) :: predicted(:), expected(:)
    real(wp), intent(out) :: value(:), slope(:), curvature(:)

    call evaluate_block64(this, size(value), 1, predicted, expected, 1.0_wp, value, slope, &
                          curvature)
  end subroutine evaluate

  subroutine evaluate_block64(this, n, width, predicted, expected, scale, value, slope, curvature)
    class(log_score_type), intent(in) :: this
    integer, intent(in) :: n, width
    real(wp), intent(in) :: predicted(n), expected(n), scale
    real(wp), intent(out) :: value(n)
    real(wp), intent(out), optional :: slope(n), curvature(n)
    real(wp) :: inverse
    integer :: i, part

    do i = 1, n
      inverse = 1 / at_least(predicted(i), least)
      if (present(slope)) slope(i) = -scale * inverse
      if (present(curvature)) curvature(i) = scale * inverse * inverse
      value(i) = inverse
    end do
    part = 8 * (n / 64)
    call fold(part, value)
    value(8 * part + 1:) = ln(value(8 * part + 1:))
  end subroutine evaluate_block64

  pure subroutine fold(n, x)
    !! Leaves the logarithms of the rows' products in the first column, and zero in the others.
    integer, intent(in) :: n
    real(wp), intent(inout) :: x(n, 8)
    integer :: i

    !$omp simd
    do i = 1, n
      x(i, 1) = ln(((x(i, 1) * x(i, 2)) * (x(i, 3) * x(i, 4))) &
                   * ((x(i, 5) * x(i, 6)) * (x(i, 7) * x(i, 8))))
    end do
    x(:, 2:) = 0
  end subroutine fold

  pure subroutine scale_items(a, first, last, constant, empty)
    !! Scales a band of items. One that no class explains says nothing about the prevalence: all
    !! classes get the same likelihood, and it costs what it does in a call of the loss.
    real(wp), intent(inout), contiguous :: a(:, :)
    integer(int64), intent(in) :: first, last
    real(wp), intent(inout) :: constant  !! What scaling took from the summed loss
    real(wp), intent(inout) :: empty  !! The number of such items
    real(wp), parameter :: negligible = 1.0e-60_wp  ! Would only make slow subnormal products
    integer, parameter :: point = digits(1.0_wp) - 1, bias = maxexponent(1.0_wp) - 1
    real(wp) :: best(band), x
    integer(int64) :: power, powers, count
    integer :: n, i, k

    n = int(last - first + 1)
    best(:n) = max(a(first:last, 1), a(first:last, size(a, 2)))
    do k = 2, size(a, 2) - 1
      best(:n) = max(best(:n), a(first:last, k))
    end do
    powers = 0
    count = 0
    do i = 1, n
      ! By a power of two, read from the bits: that needs no division and no logarithm.
      x = merge(min(max(best(i), tiny(x)), huge(x) / 4), 1.0_wp, best(i) > 0)
      power = shiftr(transfer(x, power), point) - bias
      powers = powers + power
      count = count + merge(0_int64, 1_int64, best(i) > 0)
      best(i) = merge(transfer(shiftl(bias - power, point), x), 0.0_wp, best(i) > 0)
    end do
    constant = constant - powers * log(2.0_wp) - count * log(mass_floor)
    empty = empty + count
    do k = 1, size(a, 2)
      do i = 1, n
        x = merge(a(first + i - 1, k) * best(i), 1.0_wp, best(i) > 0)
        a(first + i - 1, k) = merge(x, 0.0_wp, x > negligible)
      end do
    end do
  end subroutine scale_items

#include "../pointwise/numerics.inc"

end module athena_py__item_likelihoods
