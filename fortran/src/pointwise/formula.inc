    ! Runs LOOPS over the formula, which it inlines.
    own = this  ! A copy that no store can alias, so its parameters stay in registers
#ifdef HARD_LABELS
    if (HARD_LABELS) then
#define HARD .true.
#include LOOPS
#undef HARD
      return
    end if
#endif
#define HARD .false.
#include LOOPS
#undef HARD
#undef LOOPS

  contains

#ifdef FIRST_STAGE
    elemental real(wp) function first_stage(p, y)
      real(wp), intent(in) :: p, y

      first_stage = FIRST_STAGE
    end function first_stage
#endif

    pure subroutine formula(p, y, staged, hard, loss, slope, curvature, odds)
      real(wp), value :: p, y, staged
      logical, value :: hard
      real(wp), intent(out) :: loss, slope, curvature
      real(wp), intent(inout), optional :: odds

      call FORMULA
    end subroutine formula

#include FORMULAS
#include "numerics.inc"
