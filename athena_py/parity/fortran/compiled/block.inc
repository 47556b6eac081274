    ! The built-in losses' loops around a user's formula: those of `sum_block`, given `total`.
    real(c_double), intent(in) :: parameters(*)
    integer(c_int), intent(in) :: n
    real(wp), intent(in) :: predicted(n), expected(n), scale
    real(wp), intent(out), optional :: value(n), slope(n), curvature(n)
    real(c_double), intent(out), optional :: total
    type(user_type) :: loss
    real(wp) :: first, second
    integer :: i

    call set_parameters(loss, parameters)
#define EASY .false.
#define SUMS "sum_by_runs.inc"
    if (present(total)) then
#include "src/pointwise/sum_loops.inc"
    else
#include "src/pointwise/block_loops.inc"
    end if
#undef EASY

  contains

    subroutine formula(p, y, staged, easy, term, first, second)
      !! Inlined for one element, `evaluate` is a scalar formula, whatever its style.
      real(wp), value :: p, y, staged
      logical, value :: easy
      real(wp), intent(out) :: term, first, second
      real(real64), dimension(1) :: ps, ys, terms, firsts, seconds

      ps = p
      ys = y
      call loss%evaluate(ps, ys, terms, firsts, seconds)
      term = real(terms(1), wp)
      first = real(firsts(1), wp)
      second = real(seconds(1), wp)
    end subroutine formula
