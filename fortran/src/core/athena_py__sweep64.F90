module athena_py__sweep64
  use, intrinsic :: iso_fortran_env, only: wp => real64
#include "sweep.inc"
end module athena_py__sweep64
