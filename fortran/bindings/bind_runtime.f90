subroutine get_runtime(threads, openmp, compiler)
  !! The threads that a large call would use, OpenMP's version date (0 without it) and the compiler.
  use, intrinsic :: iso_fortran_env, only: compiler_version
  !$ use omp_lib, only: omp_get_max_threads, openmp_version
  implicit none (type, external)
  integer, intent(out) :: threads, openmp
  character(len=64), intent(out) :: compiler

  threads = 1
  openmp = 0
  !$ threads = omp_get_max_threads()
  !$ openmp = openmp_version
  compiler = compiler_version()
end subroutine get_runtime

subroutine set_threads(threads)
  !$ use omp_lib, only: omp_set_num_threads
  implicit none (type, external)
  integer, intent(in) :: threads

  !$ call omp_set_num_threads(threads)
end subroutine set_threads

subroutine address_of(first, address)
  !! Several times quicker than NumPy's `ctypes.data`.
  use, intrinsic :: iso_c_binding, only: c_loc
  use, intrinsic :: iso_fortran_env, only: int8, int64
  implicit none (type, external)
  integer(int8), intent(in), target :: first
  integer(int64), intent(out) :: address

  address = transfer(c_loc(first), address)
end subroutine address_of
