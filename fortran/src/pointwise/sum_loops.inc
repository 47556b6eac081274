    ! Sums the formula entry by entry, which, unlike a sum in one variable, vectorises without leave
    ! to reorder. After a few terms in working precision, the sums go on in real64. SUMS names the
    ! file that has the loop.
    if (present(slope)) then
#define STORE(k) slope(k) = scale * first
#include SUMS
#undef STORE
    else
#define STORE(k)
#include SUMS
#undef STORE
    end if
