module fair_loss
  !! A loss of your own: athena_py.parity.compile_loss("fair_loss.f90", "fair_loss_type").
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__loss, only: base_loss_type, traits_type
  implicit none (type, external)
  private

  type, public, extends(base_loss_type) :: fair_loss_type
    real(real64) :: c = 1.4_real64
  contains
    procedure :: evaluate
    procedure :: traits  ! Optional
  end type fair_loss_type

contains

  subroutine evaluate(this, predicted, expected, value, slope, curvature)
    class(fair_loss_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)
    real(real64) :: u(size(predicted))

    u = abs(predicted - expected) / this%c
    value = this%c**2 * (u - log(1 + u))
    slope = (predicted - expected) / (1 + u)
    curvature = 1 / (1 + u)**2
  end subroutine evaluate

  pure type(traits_type) function traits(this)
    class(fair_loss_type), intent(in) :: this

    traits = traits_type(valid=this%c > 0)
  end function traits

end module fair_loss
