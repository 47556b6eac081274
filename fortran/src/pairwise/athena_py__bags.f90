module athena_py__bags
  !! Means, histograms and resamples of bags. Bag b lists its items, counted from 0, in
  !! members(starts(b) + 1:starts(b + 1)); none is empty. One thread sums each bag.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  implicit none (type, external)
  private
  public :: bag_means, bag_histograms, draw_members, find_cells, first_improper, first_largest

  !> Independent random streams, which fill a vector.
  integer, parameter, public :: lanes = 16
  !> Entries, about half a millisecond's work, below which a thread may take longer to wake.
  integer(int64), parameter :: min_threaded = 500000

contains

  subroutine bag_means(features, members, starts, means)
    real(real64), intent(in), contiguous :: features(:, 0:)  !! One item a column
    integer(int64), intent(in), contiguous :: members(:), starts(:)
    real(real64), intent(out), contiguous :: means(:, :)
    integer(int64) :: b

    if (size(members, kind=int64) * (size(features, 1, int64) + 7) / 8 < min_threaded) then
      do b = 1, size(means, 2, int64)
        call mean_of(features, members(starts(b) + 1:starts(b + 1)), means(:, b))
      end do
    else
      !$omp parallel do schedule(guided)
      do b = 1, size(means, 2, int64)
        call mean_of(features, members(starts(b) + 1:starts(b + 1)), means(:, b))
      end do
    end if
  end subroutine bag_means

  pure subroutine mean_of(f, members, mean)
    real(real64), intent(in), contiguous :: f(:, 0:)
    integer(int64), intent(in), contiguous :: members(:)
    real(real64), intent(out), contiguous :: mean(:)
    real(real64), allocatable :: total(:)  ! Not `mean`, whose cache line other threads write
    integer(int64) :: n, i

    n = size(members, kind=int64)
    allocate (total(size(mean, kind=int64)), source=0.0_real64)
    ! Eight items a pass hide the cost of starting so short a loop.
    do i = 0, n - 8, 8
      associate (m => members(i + 1:i + 8))
        total = total + (((f(:, m(1)) + f(:, m(2))) + (f(:, m(3)) + f(:, m(4)))) &
                         + ((f(:, m(5)) + f(:, m(6))) + (f(:, m(7)) + f(:, m(8)))))
      end associate
    end do
    do i = n - mod(n, 8_int64) + 1, n
      total = total + f(:, members(i))
    end do
    mean = total / real(n, real64)
  end subroutine mean_of

  subroutine draw_members(members, starts, seeds, draws, drawn)
    !! Resamples each bag `draws` times with replacement. A bag's resamples lie side by side.
    integer(int64), intent(in), contiguous :: members(:), starts(:)
    integer(int64), intent(in), contiguous :: seeds(:, :)  !! (lanes, bags); random and not zero
    integer(int64), intent(in) :: draws
    integer(int64), intent(out), contiguous :: drawn(:)
    integer(int64) :: b

    if (size(drawn, kind=int64) < min_threaded) then
      do b = 1, size(seeds, 2, int64)
        call draw(members(starts(b) + 1:starts(b + 1)), seeds(:, b), &
                  drawn(draws * starts(b) + 1:draws * starts(b + 1)))
      end do
    else
      !$omp parallel do schedule(dynamic)
      do b = 1, size(seeds, 2, int64)
        call draw(members(starts(b) + 1:starts(b + 1)), seeds(:, b), &
                  drawn(draws * starts(b) + 1:draws * starts(b + 1)))
      end do
    end if
  end subroutine draw_members

  pure subroutine draw(members, seeds, drawn)
    !! Marsaglia's xorshift needs no product that could overflow. NumPy's generator would take
    !! longer over these draws than the rest of a bootstrap.
    integer(int64), intent(in), contiguous :: members(0:)
    integer(int64), intent(in) :: seeds(lanes)
    integer(int64), intent(out), contiguous :: drawn(:)
    integer(int64) :: state(lanes), picks(lanes), first, i
    real(real64) :: step

    state = seeds
    step = real(size(members, kind=int64), real64) * 0.5_real64**52
    do first = 0, size(drawn, kind=int64) - 1, lanes
      !$omp simd
      do i = 1, lanes
        state(i) = ieor(state(i), shiftl(state(i), 13))
        state(i) = ieor(state(i), shiftr(state(i), 7))
        state(i) = ieor(state(i), shiftl(state(i), 17))
        picks(i) = int(real(shiftr(state(i), 12), real64) * step, int64)
      end do
      do i = 1, min(int(lanes, int64), size(drawn, kind=int64) - first)
        drawn(first + i) = members(picks(i))
      end do
    end do
  end subroutine draw

  pure integer(int64) function first_improper(posteriors, tolerance) result(first)
    !! The first column with a negative or NaN entry, or a sum not near 1; 0 if there is none.
    real(real64), intent(in), contiguous :: posteriors(:, :)
    real(real64), intent(in) :: tolerance
    real(real64) :: total
    integer(int64) :: k

    first = 0
    if (size(posteriors, 1) == 2) then  ! Too short a column for a vector, so those run across
      if (all_proper(size(posteriors, 2, int64), posteriors)) return
    end if
    do first = 1, size(posteriors, 2, int64)
      total = 0
      !$omp simd reduction(+:total)
      do k = 1, size(posteriors, 1, int64)
        total = total + counted(posteriors(k, first))
      end do
      if (.not. abs(total - 1) <= tolerance) return
    end do
    first = 0

  contains

    pure real(real64) function counted(entry)
      !! A negative entry counts as 2, which no proper column can hold.
      real(real64), intent(in) :: entry

      counted = merge(2.0_real64, entry, entry < 0)
    end function counted

    pure logical function all_proper(n, pairs)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: pairs(2, n)
      integer(int64) :: proper, i

      proper = 0
      do i = 1, n
        if (abs(counted(pairs(1, i)) + counted(pairs(2, i)) - 1) <= tolerance) proper = proper + 1
      end do
      all_proper = proper == n
    end function all_proper

  end function first_improper

  pure subroutine first_largest(posteriors, classes)
    !! Of each column, from 0. It takes no branch on the data, which could not be foreseen.
    real(real64), intent(in), contiguous :: posteriors(:, :)
    integer(int32), intent(out), contiguous :: classes(:)
    integer(int64) :: best, entry, at, i, k

    if (size(posteriors, 1) == 2) then
      classes = merge(1, 0, posteriors(2, :) > posteriors(1, :))
      return
    end if
    do i = 1, size(posteriors, 2, int64)
      best = -huge(best)
      do k = 1, size(posteriors, 1, int64)
        best = max(best, ordinal(posteriors(k, i)))
      end do
      at = size(posteriors, 1, int64)
      do k = 1, size(posteriors, 1, int64)
        entry = merge(k, huge(k), ordinal(posteriors(k, i)) == best)
        at = min(at, entry)
      end do
      classes(i) = int(at - 1, int32)
    end do

  contains

    pure integer(int64) function ordinal(x)
      !! An integer in the same order, whose largest vectorises without leave to reorder.
      real(real64), intent(in) :: x

      ordinal = iand(transfer(x, ordinal), huge(ordinal))
      ordinal = merge(-ordinal, ordinal, x < 0)
    end function ordinal

  end subroutine first_largest

  pure subroutine find_cells(values, low, scale, edges, guesses, cells)
    !! How many of `edges` lie at or below (value - low) * scale, for each column's low and scale.
    real(real64), intent(in), contiguous :: values(:, :), low(:), scale(:)
    real(real64), intent(in), contiguous :: edges(:)  !! Rising within (0, 1); the last is above 1
    integer(int32), intent(in), contiguous :: guesses(0:)  !! The answers at even steps from 0 to 1
    integer(int32), intent(out), contiguous :: cells(:, :)
    real(real64) :: position
    integer(int64) :: i, k
    integer(int32) :: cell

    do i = 1, size(values, 2, int64)
      do k = 1, size(values, 1, int64)
        position = (values(k, i) - low(k)) * scale(k)
        position = min(merge(position, 0.0_real64, position > 0), 1.0_real64)
        cell = guesses(int(position * ubound(guesses, 1)))
        do while (position >= edges(cell + 1))
          cell = cell + 1
        end do
        cells(k, i) = cell
      end do
    end do
  end subroutine find_cells

  subroutine bag_histograms(cells, members, starts, bounds, shares)
    !! The share of each bag in each bin of each column. Bins of all widths are runs of cells.
    integer(int32), intent(in), contiguous :: cells(:, 0:)  !! From `find_cells`
    integer(int64), intent(in), contiguous :: members(:), starts(:)
    integer(int32), intent(in), contiguous :: bounds(:, :)  !! A bin's first cell, and its last + 1
    real(real64), intent(out), contiguous :: shares(:, :, :)  !! (bins, columns, bags)
    integer(int64) :: b

    if (size(members, kind=int64) * size(cells, 1, int64) < min_threaded) then
      do b = 1, size(shares, 3, int64)
        call histograms_of(cells, members(starts(b) + 1:starts(b + 1)), bounds, shares(:, :, b))
      end do
    else
      !$omp parallel do schedule(guided)
      do b = 1, size(shares, 3, int64)
        call histograms_of(cells, members(starts(b) + 1:starts(b + 1)), bounds, shares(:, :, b))
      end do
    end if
  end subroutine bag_histograms

  pure subroutine histograms_of(cells, members, bounds, shares)
    integer(int32), intent(in), contiguous :: cells(:, 0:), bounds(:, :)
    integer(int64), intent(in), contiguous :: members(:)
    real(real64), intent(out), contiguous :: shares(:, :)
    integer(int64), allocatable :: below(:, :)
    integer(int64) :: i, k
    integer :: cell

    allocate (below(0:maxval(bounds), size(cells, 1, int64)), source=0_int64)
    do i = 1, size(members, kind=int64)
      do k = 1, size(cells, 1, int64)
        cell = cells(k, members(i)) + 1
        below(cell, k) = below(cell, k) + 1
      end do
    end do
    do k = 1, size(cells, 1, int64)
      do cell = 1, ubound(below, 1)
        below(cell, k) = below(cell, k) + below(cell - 1, k)
      end do
      do i = 1, size(bounds, 2, int64)
        shares(i, k) = real(below(bounds(2, i), k) - below(bounds(1, i), k), real64) &
                       / real(size(members, kind=int64), real64)
      end do
    end do
  end subroutine histograms_of

end module athena_py__bags
