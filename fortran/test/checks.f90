module checks
  !! Counts a test program's checks.
  implicit none (type, external)
  private
  public :: check, finish

  integer :: passed = 0, failed = 0

contains

  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(len=*), intent(in) :: what

    if (holds) then
      passed = passed + 1
    else
      failed = failed + 1
      print "(2a)", "FAILED: ", trim(what)
    end if
  end subroutine check

  subroutine finish()
    print "(i0, ' passed, ', i0, ' failed')", passed, failed
    if (failed > 0) error stop 1
  end subroutine finish

end module checks
