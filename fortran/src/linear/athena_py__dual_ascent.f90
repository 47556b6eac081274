module athena_py__dual_ascent
  !! Coordinate ascent on the dual of a loss with one kink and an l2 penalty (Hsieh et al., 2008).
  !!
  !! Each sparse row has a slope between two bounds, and the coefficients are minus the rows' sum,
  !! each times its slope, over the penalty. The intercept has no penalty, so it is tied to where it
  !! last was, and the tie is moved after each sweep.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type, load_sparse, make_tile, tile_type, touch_rows
  use athena_py__sums, only: inner_product
  implicit none (type, external)
  private
  public :: ascend

  ! What is known of each row: the predictor at its kink, its slope's bounds, and its slope.
  integer, parameter :: kink = 1, least = 2, most = 3, slope = 4
  integer, parameter :: budget = 8  !! The work of a call, in sweeps over all rows
  integer(int64), parameter :: batch = 32  !! Rows whose waits for memory overlap

contains

  subroutine ascend(design, inverse_penalty, tie, seed, state, coef, visited)
    !! A sweep over all rows, then more over those that may still move, until they move far less.
    type(design_type), intent(in) :: design
    real(real64), intent(in) :: inverse_penalty, tie  !! The latter is the intercept's; 0 if none
    integer(int64), value :: seed
    real(real64), intent(inout) :: state(4, design%rows), coef(design%features + 1)
    integer(int64), intent(out) :: visited  !! Rows, with repeats
    type(tile_type), target :: tile
    integer(int64), allocatable :: rows(:)
    integer(int64) :: active, kept, i
    real(real64) :: first, worst, margin, balance, kinks(batch)
    logical :: settled

    call make_tile(design, 1, tile)
    tile%rows = 1
    allocate(rows(design%rows))
    do i = 1, design%rows
      rows(i) = i
    end do
    active = design%rows
    balance = sum(state(slope, :))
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
      coef(size(coef)) = coef(size(coef)) - tie * balance
      if (visited == 0) first = worst
      visited = visited + active
      active = kept
      margin = worst / 4
      if (worst <= first / 30) exit
    end do

  contains

    subroutine visit(values, at_kink, row, settled)
      real(real64), intent(in), contiguous :: values(:)
      real(real64), intent(in) :: at_kink
      real(real64), intent(inout) :: row(4)
      logical, intent(out) :: settled  !! Held at a bound by more than rows have lately moved
      real(real64) :: excess, bend, wanted, change

      settled = row(most) == row(least)
      if (settled) return
      excess = coef(size(coef)) - at_kink + gathered(size(values), tile%columns, values, coef)
      if (excess == 0 .or. row(slope) == merge(row(most), row(least), excess > 0)) then
        settled = abs(excess) > margin
        return
      end if
      worst = max(worst, abs(excess))
      bend = max(inverse_penalty * inner_product(values, values) + tie, tiny(bend))
      wanted = min(max(row(slope) + excess / bend, row(least)), row(most))
      change = wanted - row(slope)
      row(slope) = wanted
      balance = balance + change
      coef(size(coef)) = coef(size(coef)) - change * tie
      call scatter(size(values), tile%columns, values, -change * inverse_penalty, coef)
    end subroutine visit

  end subroutine ascend

  pure real(real64) function gathered(n, columns, values, coef) result(total)
    integer, intent(in) :: n, columns(n)
    real(real64), intent(in) :: values(n)
    real(real64), intent(in), contiguous :: coef(0:)
    real(real64) :: other
    integer :: k

    total = 0
    other = 0
    do k = 2, n, 2
      total = total + values(k - 1) * coef(columns(k - 1))
      other = other + values(k) * coef(columns(k))
    end do
    if (mod(n, 2) == 1) total = total + values(n) * coef(columns(n))
    total = total + other
  end function gathered

  pure subroutine scatter(n, columns, values, factor, coef)
    integer, intent(in) :: n, columns(n)
    real(real64), intent(in) :: values(n), factor
    real(real64), intent(inout), contiguous :: coef(0:)
    integer :: k

    do k = 1, n
      coef(columns(k)) = coef(columns(k)) + factor * values(k)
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
