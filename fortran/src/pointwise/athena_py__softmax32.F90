module athena_py__softmax32
  use, intrinsic :: iso_fortran_env, only: wp => real32
#include "softmax.inc"
end module athena_py__softmax32
