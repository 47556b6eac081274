    class(LOSS/**/_loss_type), intent(in) :: this
    integer, intent(in) :: n, width
    real(wp), intent(in) :: predicted(n), expected(n), scale
    real(wp), intent(out) :: value(n)
    real(wp), intent(out), optional :: slope(n), curvature(n)
    real(wp) :: first, second
    type(LOSS/**/_loss_type) :: own
    logical :: hard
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
    hard = .false.
#ifdef HARD_LABELS
    hard = HARD_LABELS
#endif
#undef STAGED
#ifdef FIRST_STAGE
#define STAGED (value(i))
    value = FIRST_STAGE
#else
#define STAGED 0.0_wp
#endif
    ! One loop for each set of outputs, so that the compiler drops the work that is not wanted.
    if (present(curvature)) then
      do i = 1, n
        call formula(predicted(i), expected(i), STAGED, value(i), first, second)
        slope(i) = scale * first
        curvature(i) = scale * merge(second, first, first == first)
      end do
    else if (present(slope)) then
      do i = 1, n
        call formula(predicted(i), expected(i), STAGED, value(i), first, second)
        slope(i) = scale * first
      end do
    else
      do i = 1, n
        call formula(predicted(i), expected(i), STAGED, value(i), first, second)
      end do
    end if

  contains

    pure subroutine formula(p, y, staged, loss, slope, curvature)
      real(wp), value :: p, y, staged
      real(wp), intent(out) :: loss, slope, curvature

      call FORMULA
    end subroutine formula

#include FORMULAS
#include "numerics.inc"
