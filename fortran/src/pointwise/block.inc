    ! The body of `evaluate_block`.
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
      call softmax_cce(width, n / width, predicted, expected, scale, value(::width), slope, &
                       curvature)
      return
    end if
#endif
    if (.not. same_type_as(this, own)) then
      call through_evaluate(this, n, width, predicted, expected, scale, value, slope, curvature)
      return
    end if
#define LOOPS "block_loops.inc"
#include "formula.inc"
