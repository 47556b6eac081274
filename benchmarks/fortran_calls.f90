module fortran_calls
  !! Repeats the calls that a Fortran program makes, for user_fortran.py to time.
  use, intrinsic :: iso_c_binding, only: c_double, c_int
  use athena_py__loss, only: base_loss_type, bce_loss_type, cce_loss_type, huber_loss_type
  implicit none (type, external)
  private
  public :: repeat_call

contains

  real(c_double) function repeat_call(which, wanted, elements, samples, predicted, expected, &
                                      gradient, repeats) result(value) bind(c)
    integer(c_int), value :: which, wanted, elements, samples, repeats
    real(c_double), dimension(elements, samples), intent(in) :: predicted, expected
    real(c_double), intent(inout) :: gradient(elements, samples)
    class(base_loss_type), allocatable :: loss
    integer :: i

    if (which == 0) allocate(loss, source=huber_loss_type())
    if (which == 1) allocate(loss, source=bce_loss_type())
    if (which == 2) allocate(loss, source=cce_loss_type(from_logits=.true.))
    do i = 1, repeats
      if (wanted == 0) then
        value = loss%compute(predicted, expected)
      else
        call loss%compute_with_gradient(predicted, expected, value, gradient)
      end if
    end do
  end function repeat_call

end module fortran_calls
