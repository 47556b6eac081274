module athena_py__prefetch
  !! Fortran has no prefetch statement, so this one loop is compiled with options that add one.
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_null_ptr
  use, intrinsic :: iso_fortran_env, only: int8, int64
  implicit none (type, external)
  private
  public :: prefetch_beyond

  integer, parameter :: cache_line = 64

contains

  subroutine prefetch_beyond(first, last)
    !! Reads each cache line between two addresses, and asks for the one some 10 kB further on.
    integer(int64), value :: first, last
    integer(int8), pointer, contiguous :: bytes(:)
    integer(int8), volatile :: sink
    integer(int8) :: seen
    integer(int64) :: i

    call c_f_pointer(transfer(first, c_null_ptr), bytes, [max(0_int64, last - first)])
    seen = 0
    do i = 1 + modulo(-first, int(cache_line, int64)), last - first, cache_line
      seen = ior(seen, bytes(i))
    end do
    sink = seen
  end subroutine prefetch_beyond

end module athena_py__prefetch
