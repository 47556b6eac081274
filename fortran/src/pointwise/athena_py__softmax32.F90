module athena_py__softmax32
  use, intrinsic :: iso_fortran_env, only: wp => real32
  use athena_py__task, only:  ! fpm finds the order of compilation here, and not in an include
#include "softmax.inc"
end module athena_py__softmax32
