    class(LOSS/**/_loss_type), intent(in) :: this
    integer, intent(in) :: n, width
    real(wp), intent(in) :: predicted(n), expected(n), scale
    real(wp), intent(out) :: value(n)
    real(wp), intent(out), optional :: slope(n), curvature(n)
    real(wp) :: first, second
    type(LOSS/**/_loss_type) :: own
    integer :: i

#ifdef SOFTMAX
    if (SOFTMAX) then
      value = 0  ! A sample's loss goes in its first entry
      call softmax_cce(width, n / width, predicted, scale, value(::width), slope, curvature, &
                       expected)
      return
    end if
#endif
    own = this  ! A copy that no store can alias, so its parameters stay in registers
#undef STAGED
#ifdef FIRST_STAGE
#define STAGED (value(i))
    value = FIRST_STAGE
#else
#define STAGED 0.0_wp
#endif
#ifdef HARD_LABELS
    if (HARD_LABELS) then
#define HARD .true.
#include "loops.inc"
      return
    end if
#endif
#define HARD .false.
#include "loops.inc"

  contains

    pure subroutine formula(p, y, staged, hard, loss, slope, curvature)
      real(wp), value :: p, y, staged
      logical, value :: hard
      real(wp), intent(out) :: loss, slope, curvature

      call FORMULA
    end subroutine formula

#include FORMULAS
#include "numerics.inc"
