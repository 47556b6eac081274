module athena_py__softmax64
  use, intrinsic :: iso_fortran_env, only: wp => real64
#include "softmax.inc"
end module athena_py__softmax64
