module athena_py__sweep32
  use, intrinsic :: iso_fortran_env, only: wp => real32
#include "sweep.inc"
end module athena_py__sweep32
