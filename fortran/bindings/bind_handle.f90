module bind_handle
  !! Python holds a Fortran loss by a handle: the address of a box around it.
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_loc, c_null_ptr
  use, intrinsic :: iso_fortran_env, only: int64
  use athena_py__base_loss, only: base_loss_type
  implicit none (type, external)
  private
  public :: new_handle, box_at, loss_at, free_handle

  type, public :: box_type
    class(base_loss_type), allocatable :: loss
    integer :: reduction = 0  !! For apply_plain, where one more argument would show in the time
  end type box_type

contains

  function new_handle(loss) result(handle)
    class(base_loss_type), intent(in) :: loss
    integer(int64) :: handle
    type(box_type), pointer :: box

    allocate(box)
    allocate(box%loss, source=loss)
    handle = transfer(c_loc(box), handle)
  end function new_handle

  function box_at(handle) result(box)
    integer(int64), intent(in) :: handle
    type(box_type), pointer :: box

    call c_f_pointer(transfer(handle, c_null_ptr), box)
  end function box_at

  function loss_at(handle) result(loss)
    integer(int64), intent(in) :: handle
    class(base_loss_type), pointer :: loss
    type(box_type), pointer :: box

    box => box_at(handle)
    loss => box%loss
  end function loss_at

  subroutine free_handle(handle)
    integer(int64), intent(in) :: handle
    type(box_type), pointer :: box

    box => box_at(handle)
    deallocate(box)
  end subroutine free_handle

end module bind_handle
