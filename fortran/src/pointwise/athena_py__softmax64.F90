module athena_py__softmax64
  use, intrinsic :: iso_fortran_env, only: wp => real64
  use athena_py__task, only:  ! fpm finds the order of compilation here, and not in an include
#include "softmax.inc"
end module athena_py__softmax64
