module athena_py__dual_ascent
  !! Coordinate ascent on the dual of a loss with one kink and an l2 penalty (Hsieh et al., 2008).
  !!
  !! Each sparse row has a slope between two bounds, and the coefficients are minus the rows' sum,
  !! each times its slope, over the penalty. A column that is heavy beside its penalty, as the
  !! intercept's always is, would leave each row only a tiny step. So its coefficient is also tied
  !! to an anchor, which moves up to it after each sweep.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type, load_sparse, make_tile, tile_type, touch_rows
  implicit none (type, external)
  private
  public :: ascend

  ! What is known of each row: the predictor at its kink, its slope's bounds, its slope, and how
  ! far a unit of that moves its predictor; 0 until that is needed.
  integer, parameter :: kink = 1, least = 2, most = 3, slope = 4, bend = 5
  ! Of each column: its coefficient, and how far a unit of pull moves that.
  integer, parameter :: coef = 1, give = 2
  ! Of each tie: its column, from 1, its share of the hold on the coefficient, and its anchor.
  integer, parameter :: tied = 1, share = 2, anchor = 3
  integer, parameter :: budget = 8  !! The work of a call, in sweeps over all rows
  integer(int64), parameter :: batch = 32  !! Rows whose waits for memory overlap

contains

  subroutine ascend(design, seed, state, columns, ties, visited)
    !! A sweep over all rows, then more over those that may still move, until they move far less.
    type(design_type), intent(in) :: design
    integer(int64), value :: seed
    real(real64), intent(inout) :: state(5, design%rows), ties(:, :)
    real(real64), intent(inout) :: columns(2, design%features + 1)  !! The last is the intercept
    integer(int64), intent(out) :: visited  !! Rows, with repeats
    type(tile_type), target :: tile
    integer(int64), allocatable :: rows(:)
    integer(int64) :: active, kept, i
    real(real64) :: first, worst, margin, kinks(batch)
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
            kinks(:size(next)) = state(kink, next)
            call touch_rows(design, next)
          end associate
        end if
        call load_sparse(design, rows(i) - 1, tile)
        call visit(tile%values, kinks(1 + mod(i - 1, batch)), state(:, rows(i)), settled)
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

    subroutine visit(values, at_kink, row, settled)
      real(real64), intent(in), contiguous :: values(:)
      real(real64), intent(in) :: at_kink
      real(real64), intent(inout) :: row(5)
      logical, intent(out) :: settled  !! Held at a bound by more than rows have lately moved
      real(real64) :: excess, wanted, change

      settled = row(most) == row(least)
      if (settled) return
      excess = columns(coef, last) - at_kink + gathered(size(values), tile%columns, values, columns)
      if (excess == 0 .or. row(slope) == merge(row(most), row(least), excess > 0)) then
        settled = abs(excess) > margin
        return
      end if
      worst = max(worst, abs(excess))
      if (row(bend) == 0) then
        row(bend) = max(sum(values**2 * columns(give, tile%columns + 1)) + columns(give, last), &
                        tiny(excess))
      end if
      wanted = min(max(row(slope) + excess / row(bend), row(least)), row(most))
      change = wanted - row(slope)
      row(slope) = wanted
      columns(coef, last) = columns(coef, last) - change * columns(give, last)
      call scatter(size(values), tile%columns, values, -change, columns)
    end subroutine visit

  end subroutine ascend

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

  pure real(real64) function gathered(n, at, values, columns) result(total)
    integer, intent(in) :: n, at(n)
    real(real64), intent(in) :: values(n)
    real(real64), intent(in) :: columns(2, 0:*)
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

  pure subroutine scatter(n, at, values, factor, columns)
    integer, intent(in) :: n, at(n)
    real(real64), intent(in) :: values(n), factor
    real(real64), intent(inout) :: columns(2, 0:*)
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
