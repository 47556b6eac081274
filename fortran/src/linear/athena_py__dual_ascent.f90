module athena_py__dual_ascent
  !! Coordinate ascent on the dual of a convex loss and an l2 penalty (Hsieh et al., 2008).
  !!
  !! Each sparse row has a slope, and the coefficients are minus the rows' sum, each times its
  !! slope, over the penalty. A column that is heavy beside its penalty, as the intercept's always
  !! is, would leave each row only a tiny step. So its coefficient is also tied to an anchor, which
  !! moves up to it after each sweep.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type, load_sparse, make_tile, tile_type, touch_rows
  use athena_py__formula, only: formula_type
  implicit none (type, external)
  private
  public :: ascend

  ! What is known of each row: its slope, the predictor at which it has that slope, and how far a
  ! unit of slope moves the predictor, or 0 until that is needed. Then the slope's bounds, if the
  ! loss has one kink, or else the row's target and weight.
  integer, parameter :: slope = 1, level = 2, bend = 3
  integer, parameter :: least = 4, most = 5, expected = 4, weight = 5
  ! Of each column: its coefficient, and how far a unit of pull moves that.
  integer, parameter :: coef = 1, give = 2
  ! Of each tie: its column, from 1, its share of the hold on the coefficient, and its anchor.
  integer, parameter :: tied = 1, share = 2, anchor = 3
  integer, parameter :: budget = 8  !! The work of a call, in sweeps over all rows
  integer(int64), parameter :: batch = 32  !! Rows whose waits for memory overlap

contains

  subroutine ascend(design, loss, seed, state, columns, ties, visited)
    !! A sweep over all rows, then more over those that may still move, until they move far less.
    type(design_type), intent(in) :: design
    class(formula_type), intent(in), pointer :: loss  !! Null for a loss with one kink
    integer(int64), value :: seed
    real(real64), intent(inout) :: state(5, design%rows), ties(:, :)
    real(real64), intent(inout) :: columns(2, design%features + 1)  !! The last is the intercept
    integer(int64), intent(out) :: visited  !! Rows, with repeats
    type(tile_type), target :: tile
    integer(int64), allocatable :: rows(:)
    integer(int64) :: active, kept, i
    real(real64) :: first, worst, margin, levels(batch)
    integer :: last
    logical :: settled

    last = design%features + 1
    call make_tile(design, 1, tile)
    tile%rows = 1
    allocate(rows(design%rows))
    do i = 1, design%rows
      rows(i) = i
    end do
    active = design%rows
    margin = huge(worst)
    first = 0
    visited = 0
    do while (visited < budget * design%rows .and. active > 0)
      call shuffle(rows(:active), seed)
      worst = 0
      kept = 0
      do i = 1, active
        if (mod(i - 1, batch) == 0) then
          associate (next => rows(i:min(i + batch - 1, active)))
            levels(:size(next)) = state(level, next)
            call touch_rows(design, next)
          end associate
        end if
        call load_sparse(design, rows(i) - 1, tile)
        call visit(tile%values, levels(1 + mod(i - 1, batch)), state(:, rows(i)), settled)
        rows(kept + 1) = rows(i)
        if (.not. settled) kept = kept + 1
      end do
      call move_anchors(ties, columns(coef, :))
      if (visited == 0) first = worst
      visited = visited + active
      active = kept
      margin = max(worst, first) / 2  ! The anchors may drift on while no row is far astray
      if (worst <= first / 30) exit
    end do

  contains

    subroutine visit(values, at_level, row, settled)
      real(real64), intent(in), contiguous :: values(:)
      real(real64), intent(in) :: at_level
      real(real64), intent(inout) :: row(5)
      logical, intent(out) :: settled  !! Held at a bound by more than rows have lately moved
      real(real64) :: excess, wanted, change

      settled = row(most) == merge(0.0_real64, row(least), associated(loss))
      if (settled) return
      excess = columns(coef, last) - at_level &
               + gathered(size(values), tile%columns, values, last, columns)
      if (.not. associated(loss) .and. &
          (excess == 0 .or. row(slope) == merge(row(most), row(least), excess > 0))) then
        settled = abs(excess) > margin
        return
      end if
      worst = max(worst, abs(excess))
      if (row(bend) == 0) then
        row(bend) = max(sum(values**2 * columns(give, tile%columns + 1)) + columns(give, last), &
                        tiny(excess))
      end if
      if (associated(loss)) then
        call meet(loss, at_level + excess, row, wanted)
      else
        wanted = min(max(row(slope) + excess / row(bend), row(least)), row(most))
      end if
      change = wanted - row(slope)
      row(slope) = wanted
      columns(coef, last) = columns(coef, last) - change * columns(give, last)
      call scatter(size(values), tile%columns, values, -change, last, columns)
    end subroutine visit

  end subroutine ascend

  subroutine meet(loss, predictor, row, wanted)
    !! Moves a row's level to where its slope would bring its predictor, by Newton's method.
    class(formula_type), intent(in) :: loss
    real(real64), intent(in) :: predictor
    real(real64), intent(inout) :: row(5)
    real(real64), intent(out) :: wanted
    real(real64), parameter :: near = 0.25_real64  !! A step that the next visit can correct
    real(real64) :: value(1), slopes(1), curvatures(1), ends(2), beyond, step
    integer :: trial

    ends = [-huge(step), huge(step)]
    do trial = 1, 60
      call loss%evaluate_block(1, 1, [row(level)], [row(expected)], row(weight), value, slopes, &
                               curvatures)
      beyond = row(level) - predictor + row(bend) * (slopes(1) - row(slope))
      ends(merge(1, 2, beyond < 0)) = row(level)
      step = -beyond / (1 + row(bend) * curvatures(1))
      wanted = slopes(1) + curvatures(1) * step
      row(level) = row(level) + step
      if (abs(step) < near) return
      if (maxval(abs(ends)) < huge(step)) row(level) = sum(ends) / 2
    end do
  end subroutine meet

  pure subroutine move_anchors(ties, coefficients)
    real(real64), intent(inout) :: ties(:, :), coefficients(:)
    integer :: k

    do k = 1, size(ties, 2)
      associate (now => (coefficients(int(ties(tied, k)))))
        coefficients(int(ties(tied, k))) = now + ties(share, k) * (now - ties(anchor, k))
        ties(anchor, k) = now
      end associate
    end do
  end subroutine move_anchors

  pure real(real64) function gathered(n, at, values, width, columns) result(total)
    integer, intent(in) :: n, at(n), width
    real(real64), intent(in) :: values(n)
    real(real64), intent(in) :: columns(2, 0:width - 1)
    real(real64) :: other
    integer :: k

    total = 0
    other = 0
    do k = 2, n, 2
      total = total + values(k - 1) * columns(coef, at(k - 1))
      other = other + values(k) * columns(coef, at(k))
    end do
    if (mod(n, 2) == 1) total = total + values(n) * columns(coef, at(n))
    total = total + other
  end function gathered

  pure subroutine scatter(n, at, values, factor, width, columns)
    integer, intent(in) :: n, at(n), width
    real(real64), intent(in) :: values(n), factor
    real(real64), intent(inout) :: columns(2, 0:width - 1)
    integer :: k

    do k = 1, n
      columns(coef, at(k)) = columns(coef, at(k)) + factor * values(k) * columns(give, at(k))
    end do
  end subroutine scatter

  pure subroutine shuffle(rows, seed)
    !! By Marsaglia's xorshift. A fixed order would converge far more slowly.
    integer(int64), intent(inout) :: rows(:), seed
    integer(int64) :: i, j, row

    do i = size(rows, kind=int64), 2, -1
      seed = ieor(seed, shiftl(seed, 13))
      seed = ieor(seed, shiftr(seed, 7))
      seed = ieor(seed, shiftl(seed, 17))
      j = 1 + int(shiftr(seed, 12) * 2.0_real64**(-52) * i, int64)
      row = rows(j)
      rows(j) = rows(i)
      rows(i) = row
    end do
  end subroutine shuffle

end module athena_py__dual_ascent
