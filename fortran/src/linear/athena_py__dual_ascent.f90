module athena_py__dual_ascent
  !! Coordinate ascent on the dual of a loss with one kink and an l2 penalty (Hsieh et al., 2008).
  !!
  !! Each sparse row has a slope between two bounds, and the coefficients are minus the rows' sum,
  !! each times its slope, over the penalty. The intercept has no penalty, so it is tied to where it
  !! last was, and the tie is moved after each sweep.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type, load_sparse, make_tile, tile_type
  implicit none (type, external)
  private
  public :: ascend

  ! What is known of each row: the predictor at its kink, its slope's bounds, and its slope.
  integer, parameter :: kink = 1, least = 2, most = 3, slope = 4
  integer, parameter :: budget = 8  !! The work of a call, in sweeps over all rows

contains

  subroutine ascend(design, inverse_penalty, seed, state, coef, visited)
    !! A sweep over all rows, then more over those that may still move, until they move far less.
    type(design_type), intent(in) :: design
    real(real64), intent(in) :: inverse_penalty(design%width)
    integer(int64), value :: seed
    real(real64), intent(inout) :: state(4, design%rows), coef(design%width)
    integer(int64), intent(out) :: visited  !! Rows, with repeats
    type(tile_type), target :: tile
    integer(int64), allocatable :: rows(:)
    integer(int64) :: active, kept, i
    real(real64) :: first, worst, last_worst, balance
    logical :: settled

    call make_tile(design, 1, 1, tile)
    tile%rows = 1
    allocate(rows(design%rows))
    do i = 1, design%rows
      rows(i) = i
    end do
    active = design%rows
    balance = sum(state(slope, :))
    last_worst = huge(worst)
    first = 0
    visited = 0
    do while (visited < budget * design%rows .and. active > 0)
      call shuffle(rows(:active), seed)
      worst = 0
      kept = 0
      do i = 1, active
        call load_sparse(design, rows(i) - 1, tile)
        call visit(size(tile%values), tile%columns, tile%values, state(:, rows(i)), settled)
        rows(kept + 1) = rows(i)
        if (.not. settled) kept = kept + 1
      end do
      if (design%intercept) then
        coef(design%width) = coef(design%width) - inverse_penalty(design%width) * balance
      end if
      if (visited == 0) first = worst
      visited = visited + active
      active = kept
      last_worst = worst
      if (worst <= first / 30) exit
    end do

  contains

    subroutine visit(n, columns, values, row, settled)
      integer, intent(in) :: n, columns(n)
      real(real64), intent(in) :: values(n)
      real(real64), intent(inout) :: row(4)
      logical, intent(out) :: settled  !! Held at a bound by more than any row has lately moved
      real(real64) :: excess, bend, wanted, change
      integer :: k

      excess = merge(coef(design%width), 0.0_real64, design%intercept) - row(kink)
      do k = 1, n
        excess = excess + values(k) * coef(columns(k) + 1)
      end do
      if (row(slope) == merge(row(most), row(least), excess > 0)) then
        settled = abs(excess) > last_worst .or. row(most) == row(least)
        return
      end if
      settled = row(most) == row(least)
      if (settled .or. excess == 0) return
      worst = max(worst, abs(excess))
      bend = merge(inverse_penalty(design%width), tiny(bend), design%intercept)
      do k = 1, n
        bend = bend + values(k)**2 * inverse_penalty(columns(k) + 1)
      end do
      wanted = min(max(row(slope) + excess / bend, row(least)), row(most))
      change = wanted - row(slope)
      row(slope) = wanted
      balance = balance + change
      do k = 1, n
        associate (j => columns(k) + 1)
          coef(j) = coef(j) - change * values(k) * inverse_penalty(j)
        end associate
      end do
      if (design%intercept) then
        coef(design%width) = coef(design%width) - change * inverse_penalty(design%width)
      end if
    end subroutine visit

  end subroutine ascend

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
