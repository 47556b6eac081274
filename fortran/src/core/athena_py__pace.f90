module athena_py__pace
  !! Whether threads have been paying their way. They do not while another program holds a core, or
  !! when calls are so far apart that each must wake them. The results are the same either way.
  use, intrinsic :: iso_fortran_env, only: real64
  !$ use omp_lib, only: omp_get_wtime
  implicit none (type, external)
  private
  public :: clock

  integer, parameter :: patience = 3  !! Slow calls in a row; the first may only be waking threads
  real(real64), parameter :: rest = 50  !! Time to work alone, over the time that the last one lost

  type, public :: pace_type
    !! Belongs to one caller, and lasts from call to call.
    integer :: slow_calls = 0
    real(real64) :: elements_alone = 0
  contains
    procedure :: choose, record
  end type pace_type

contains

  subroutine choose(this, elements, use_threads)
    class(pace_type), intent(inout) :: this
    real(real64), intent(in) :: elements
    logical, intent(out) :: use_threads

    use_threads = elements > this%elements_alone
    this%elements_alone = max(0.0_real64, this%elements_alone - elements)
  end subroutine choose

  subroutine record(this, elements, seconds, seconds_alone)
    class(pace_type), intent(inout) :: this
    real(real64), intent(in) :: elements, seconds  !! Of a call on threads
    real(real64), intent(in) :: seconds_alone  !! The threads' work, added up

    this%slow_calls = merge(this%slow_calls + 1, 0, seconds > seconds_alone .and. seconds_alone > 0)
    if (this%slow_calls < patience) return
    this%slow_calls = 0
    this%elements_alone = elements * rest * min(seconds / seconds_alone - 1, 100.0_real64)
  end subroutine record

  real(real64) function clock()
    !! In seconds. It stands still without OpenMP, where there is nothing to choose.
    clock = 0
    !$ clock = omp_get_wtime()
  end function clock

end module athena_py__pace
