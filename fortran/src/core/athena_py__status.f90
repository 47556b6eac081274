module athena_py__status
  !! What a call reports through `stat`.
  implicit none (type, external)
  private

  integer, parameter, public :: stat_ok = 0
  integer, parameter, public :: stat_bad_shape = 1  !! Empty, or shapes that do not match
  integer, parameter, public :: stat_bad_parameter = 2  !! Such as a gamma that is not positive
  integer, parameter, public :: stat_bad_reduction = 3
  integer, parameter, public :: stat_bad_weight = 4  !! Negative or not finite
  integer, parameter, public :: stat_bad_weight_sum = 5  !! Zero, or beyond real64
  integer, parameter, public :: stat_bad_predicted = 6  !! Outside the loss's domain
  integer, parameter, public :: stat_bad_expected = 7  !! Outside the domain, or not a class
  integer, parameter, public :: stat_no_memory = 8
end module athena_py__status
