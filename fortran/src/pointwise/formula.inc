    ! Runs LOOPS over the formula, which it inlines.
    own = this  ! A copy that no store can alias, so its parameters stay in registers
#ifdef EASY_IF
    if (EASY_IF) then
#define EASY .true.
#include LOOPS
#undef EASY
      return
    end if
#endif
#define EASY .false.
#include LOOPS
#undef EASY
#undef LOOPS

  contains

#ifdef FIRST_STAGE
    elemental real(wp) function first_stage(p, y, easy)
      real(wp), intent(in) :: p, y
      logical, intent(in) :: easy

      first_stage = FIRST_STAGE
    end function first_stage
#endif

    pure subroutine formula(p, y, staged, easy, loss, slope, curvature, odds)
      real(wp), value :: p, y, staged
      logical, value :: easy
      real(wp), intent(out) :: loss, slope, curvature
      real(wp), intent(inout), optional :: odds

      call FORMULA
    end subroutine formula

#include FORMULAS
#include "numerics.inc"
