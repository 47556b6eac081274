    ! Sums the formula entry by entry, which, unlike a sum in one variable, vectorises without leave
    ! to reorder. After a few terms in working precision, the sums go on in real64.
    if (present(slope)) then
#define STORE(k) slope(k) = scale * first
#ifdef FIRST_STAGE
#include "sum_staged.inc"
#else
#include "sum_direct.inc"
#endif
#undef STORE
    else
#define STORE(k)
#ifdef FIRST_STAGE
#include "sum_staged.inc"
#else
#include "sum_direct.inc"
#endif
#undef STORE
    end if
