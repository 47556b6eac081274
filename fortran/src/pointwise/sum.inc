    ! The body of `sum_block`.
    class(LOSS/**/_loss_type), intent(in) :: this
    integer, intent(in) :: n
    real(wp), intent(in) :: predicted(n), expected(n), scale
    real(real64), intent(out) :: total
    real(wp), intent(inout), optional :: slope(n)
    type(LOSS/**/_loss_type) :: own

#ifdef SOFTMAX
    total = not_a_number
    if (SOFTMAX) return
#endif
#define LOOPS "sum_loops.inc"
#include "formula.inc"
