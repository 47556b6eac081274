module bind_foreign
  !! A loss whose formula is in a module that compile_loss built. They meet only through C
  !! interfaces, since the layout of a polymorphic type differs between compiler versions.
  use, intrinsic :: iso_c_binding, only: c_double, c_float, c_int
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use athena_py__loss, only: base_loss_type, traits_type
  implicit none (type, external)
  private

  abstract interface
    subroutine block32(parameters, n, predicted, expected, scale, value, slope, curvature, &
                       total) bind(c)
      import :: c_double, c_float, c_int
      implicit none (type, external)
      ! allow(assumed-size)
      real(c_double), intent(in) :: parameters(*)
      integer(c_int), intent(in) :: n
      real(c_float), intent(in) :: predicted(n), expected(n), scale
      real(c_float), intent(out), optional :: value(n), slope(n), curvature(n)
      real(c_double), intent(out), optional :: total
    end subroutine block32

    subroutine block64(parameters, n, predicted, expected, scale, value, slope, curvature, &
                       total) bind(c)
      import :: c_double, c_int
      implicit none (type, external)
      ! allow(assumed-size)
      real(c_double), intent(in) :: parameters(*)
      integer(c_int), intent(in) :: n
      real(c_double), intent(in) :: predicted(n), expected(n), scale
      real(c_double), intent(out), optional :: value(n), slope(n), curvature(n)
      real(c_double), intent(out), optional :: total
    end subroutine block64
  end interface

  type, public, extends(base_loss_type) :: foreign_loss_type
    real(real64), allocatable :: parameters(:)
    type(traits_type) :: declared
    procedure(block32), pointer, nopass :: narrow => null()
    procedure(block64), pointer, nopass :: wide => null()
  contains
    procedure :: evaluate, traits, evaluate_block32, evaluate_block64, sum_block32, sum_block64
  end type foreign_loss_type

contains

  subroutine evaluate(this, predicted, expected, value, slope, curvature)
    class(foreign_loss_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)

    call this%wide(this%parameters, size(predicted), predicted, expected, 1.0_real64, value, &
                   slope, curvature)
  end subroutine evaluate

  pure type(traits_type) function traits(this)
    class(foreign_loss_type), intent(in) :: this

    traits = this%declared
  end function traits

  subroutine evaluate_block32(this, n, width, predicted, expected, scale, value, slope, curvature)
    class(foreign_loss_type), intent(in) :: this
    integer, intent(in) :: n, width
    real(real32), intent(in) :: predicted(n), expected(n), scale
    real(real32), intent(out) :: value(n)
    real(real32), intent(out), optional :: slope(n), curvature(n)

    call this%narrow(this%parameters, n, predicted, expected, scale, value, slope, curvature)
  end subroutine evaluate_block32

  subroutine evaluate_block64(this, n, width, predicted, expected, scale, value, slope, curvature)
    class(foreign_loss_type), intent(in) :: this
    integer, intent(in) :: n, width
    real(real64), intent(in) :: predicted(n), expected(n), scale
    real(real64), intent(out) :: value(n)
    real(real64), intent(out), optional :: slope(n), curvature(n)

    call this%wide(this%parameters, n, predicted, expected, scale, value, slope, curvature)
  end subroutine evaluate_block64

  subroutine sum_block32(this, n, predicted, expected, scale, total, slope)
    class(foreign_loss_type), intent(in) :: this
    integer, intent(in) :: n
    real(real32), intent(in) :: predicted(n), expected(n), scale
    real(real64), intent(out) :: total
    real(real32), intent(inout), optional :: slope(n)

    call this%narrow(this%parameters, n, predicted, expected, scale, slope=slope, total=total)
  end subroutine sum_block32

  subroutine sum_block64(this, n, predicted, expected, scale, total, slope)
    class(foreign_loss_type), intent(in) :: this
    integer, intent(in) :: n
    real(real64), intent(in) :: predicted(n), expected(n), scale
    real(real64), intent(out) :: total
    real(real64), intent(inout), optional :: slope(n)

    call this%wide(this%parameters, n, predicted, expected, scale, slope=slope, total=total)
  end subroutine sum_block64

end module bind_foreign

subroutine new_foreign_loss(blocks, traits, n, parameters, handle)
  use, intrinsic :: iso_c_binding, only: c_f_procpointer, c_null_funptr
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__loss, only: traits_type
  use bind_foreign, only: foreign_loss_type
  use bind_handle, only: new_handle
  implicit none (type, external)
  integer(int64), intent(in) :: blocks(2)  !! The addresses of the real32 and real64 procedures
  integer, intent(in) :: traits(4)  !! Both domains, per_sample and costly
  integer(int64), intent(in) :: n
  real(real64), intent(in) :: parameters(n)
  integer(int64), intent(out) :: handle
  type(foreign_loss_type) :: loss

  loss%parameters = parameters
  loss%declared = traits_type(predicted_domain=traits(1), expected_domain=traits(2), &
                              per_sample=traits(3) /= 0, costly=traits(4) /= 0)
  call c_f_procpointer(transfer(blocks(1), c_null_funptr), loss%narrow)
  call c_f_procpointer(transfer(blocks(2), c_null_funptr), loss%wide)
  handle = new_handle(loss)
end subroutine new_foreign_loss
