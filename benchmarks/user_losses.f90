module user_losses
  !! Built-in formulas as users might write them, in several styles.
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__loss, only: base_loss_type
  implicit none (type, external)
  private

  type, public, extends(base_loss_type) :: huber_loop_type
    real(real64) :: gamma = 1
  contains
    procedure :: evaluate => huber_loop
  end type huber_loop_type

  type, public, extends(huber_loop_type) :: huber_arrays_type
  contains
    procedure :: evaluate => huber_arrays
  end type huber_arrays_type

  type, public, extends(huber_loop_type) :: huber_where_type
  contains
    procedure :: evaluate => huber_where
  end type huber_where_type

  type, public, extends(base_loss_type) :: cauchy_arrays_type
    real(real64) :: gamma = 2.385_real64
  contains
    procedure :: evaluate => cauchy_arrays
  end type cauchy_arrays_type

contains

  subroutine huber_loop(this, predicted, expected, value, slope, curvature)
    class(huber_loop_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)
    real(real64) :: r
    integer :: i

    do i = 1, size(predicted)
      r = predicted(i) - expected(i)
      if (abs(r) > this%gamma) then
        value(i) = this%gamma * (abs(r) - this%gamma / 2)
        slope(i) = sign(this%gamma, r)
        curvature(i) = 0
      else
        value(i) = r * r / 2
        slope(i) = r
        curvature(i) = 1
      end if
    end do
  end subroutine huber_loop

  subroutine huber_arrays(this, predicted, expected, value, slope, curvature)
    class(huber_arrays_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)
    real(real64) :: r(size(predicted))

    r = predicted - expected
    slope = merge(sign(this%gamma, r), r, abs(r) > this%gamma)
    value = slope * (r - slope / 2)
    curvature = merge(0, 1, abs(r) > this%gamma)
  end subroutine huber_arrays

  subroutine huber_where(this, predicted, expected, value, slope, curvature)
    class(huber_where_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)

    associate (r => predicted - expected)
      where (abs(r) > this%gamma)
        value = this%gamma * (abs(r) - this%gamma / 2)
        slope = sign(this%gamma, r)
        curvature = 0
      else where
        value = r * r / 2
        slope = r
        curvature = 1
      end where
    end associate
  end subroutine huber_where

  subroutine cauchy_arrays(this, predicted, expected, value, slope, curvature)
    class(cauchy_arrays_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)
    real(real64) :: spread(size(predicted))

    spread = 1 + ((predicted - expected) * (1 / this%gamma))**2
    value = this%gamma**2 / 2 * log(spread)
    slope = (predicted - expected) * (1 / spread)
    curvature = (2 - spread) * (1 / spread)**2
  end subroutine cauchy_arrays

end module user_losses
