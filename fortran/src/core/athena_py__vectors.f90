module athena_py__vectors
  !! The width of this build's vector registers. A loop of exactly one vector, if it is not
  !! unrolled, keeps a small array in a register; a longer one leaves it in memory.
  use, intrinsic :: iso_fortran_env, only: compiler_options
  implicit none (type, external)
  private

  character(len=*), parameter :: options = compiler_options()
  integer, parameter, public :: vector_bits = &
    merge(512, merge(256, 128, index(options, "x86-64-v3") + index(options, "-mavx") > 0), &
          index(options, "vector-width=512") > 0)

end module athena_py__vectors
