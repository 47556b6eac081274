    ! The body of `sum_block`.
    class(LOSS/**/_loss_type), intent(in) :: this
    integer, intent(in) :: n
    real(wp), intent(in) :: predicted(n), expected(n), scale
    real(real64), intent(out) :: total
    real(wp), intent(inout), optional :: slope(n)
    type(LOSS/**/_loss_type) :: own

    total = not_a_number
    if (.not. same_type_as(this, own)) return  ! An extension may have its own `evaluate`
#ifdef SOFTMAX
    if (SOFTMAX) return
#endif
#ifdef FIRST_STAGE
#define SUMS "sum_by_runs.inc"
#else
#define SUMS "sum_in_registers.inc"
#endif
#define LOOPS "sum_loops.inc"
#include "formula.inc"
#undef SUMS
