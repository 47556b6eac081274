module athena_py__pairwise
  !! Means of a distance or kernel between points and groups of items, without storing the pairs.
  use, intrinsic :: iso_c_binding, only: c_intptr_t, c_loc
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  implicit none (type, external)
  private
  public :: pair_function_type, pairwise_means

  integer, parameter :: wp = real64
  integer, parameter, public :: squared = 1, euclidean = 2, manhattan = 3
  !> What is made of a distance d: d, exp(-rate d), max(0, 1 - rate d), or 1 where rate d < 1.
  integer, parameter, public :: identity = 1, exponential = 2, ramp = 3, step = 4

  !> A tile of points by items stays in the level 1 cache, with so many of their coordinates.
  integer, parameter :: tile_points = 32, tile_items = 64, tile_width = 64
  !> Beyond this exponent a point's kernels are rescaled, long before they could underflow.
  real(real64), parameter :: faint = 200
  !> Multiplications below which waking a thread costs more than it saves.
  real(real64), parameter :: min_threaded = 2.0e6_real64

  type :: pair_function_type
    integer :: distance = euclidean, profile = identity
    real(real64) :: rate = 1
  end type pair_function_type

contains

  subroutine pairwise_means(pair, points, items, starts, means, log_scale)
    !! The mean of `pair` between point i and group g is means(i, g) * exp(log_scale(i)).
    !! Each point is summed by one thread in one order, so no bit depends on the threads.
    type(pair_function_type), intent(in) :: pair
    real(real64), intent(in), contiguous :: points(:, :), items(:, :)  !! One a column
    integer(int64), intent(in) :: starts(:)  !! Group g is items starts(g) + 1 to starts(g + 1)
    real(real64), intent(out), contiguous :: means(:, :)
    real(real64), intent(out), contiguous :: log_scale(:)  !! 0 unless the kernel would underflow
    integer(int64) :: n, first
    real(real64) :: work

    n = size(points, 2, int64)
    work = real(n, real64) * size(items, 2, int64) * (size(items, 1, int64) + 16)
    if (work < min_threaded .or. n <= tile_points) then
      do first = 1, n, tile_points
        call strip_means(pair, points, items, starts, first, means, log_scale)
      end do
    else
      !$omp parallel do schedule(dynamic)
      do first = 1, n, tile_points
        call strip_means(pair, points, items, starts, first, means, log_scale)
      end do
    end if
  end subroutine pairwise_means

  subroutine strip_means(pair, points, items, starts, first, means, log_scale)
    !! The points of one tile, from `first`, against all items.
    type(pair_function_type), intent(in) :: pair
    real(real64), intent(in), contiguous :: points(:, :), items(:, :)
    integer(int64), intent(in) :: starts(:), first
    real(real64), intent(inout), contiguous :: means(:, :), log_scale(:)
    real(real64), allocatable, target :: room(:)
    real(real64), pointer, contiguous :: panel(:, :)
    real(real64) :: shift(tile_points), nearest(tile_points)
    integer(int64) :: last, width, skip
    integer :: i, n

    last = min(first + tile_points - 1, size(points, 2, int64))
    n = int(last - first + 1)
    width = size(points, 1, int64)
    ! The panel starts on a cache line, so that no vector straddles two.
    allocate (room(tile_points * width + 8))
    skip = modulo(-transfer(c_loc(room), 0_c_intptr_t) / 8, 8_c_intptr_t)
    panel(1:tile_points, 1:width) => room(skip + 1:)
    ! Vectors run across points, so that no sum has to cross lanes. Spare lanes repeat the last.
    do i = 1, tile_points
      panel(i, :) = points(:, min(first + i - 1, last))
    end do
    shift = 0
    call sweep(pair, panel, items, starts, shift, means(first:last, :), nearest)
    if (pair%profile == exponential .and. any(pair%rate * nearest > faint)) then
      shift = merge(nearest, 0.0_real64, pair%rate * nearest > faint)
      call sweep(pair, panel, items, starts, shift, means(first:last, :), nearest)
    end if
    log_scale(first:last) = -pair%rate * shift(:n)
  end subroutine strip_means

  subroutine sweep(pair, panel, items, starts, shift, means, nearest)
    type(pair_function_type), intent(in) :: pair
    real(real64), intent(in), contiguous :: panel(:, :), items(:, :)
    integer(int64), intent(in) :: starts(:)
    real(real64), intent(in) :: shift(tile_points)  !! Taken from each distance in an exponential
    real(real64), intent(inout) :: means(:, :)
    real(real64), intent(out) :: nearest(tile_points)  !! Found for an exponential only
    real(real64) :: tile(tile_points, tile_items), total(tile_points)
    integer(int64) :: offset, group
    integer :: m, done, last

    nearest = huge(nearest)
    total = 0
    group = 1
    do offset = starts(1), starts(size(starts)) - 1, tile_items
      m = int(min(int(tile_items, int64), starts(size(starts)) - offset))
      call measure(pair%distance, size(panel, 2, int64), m, panel, &
                   items(:, offset + 1:offset + m), tile)
      call apply_profile(pair, m, shift, tile, nearest)
      done = 0
      do while (done < m)
        last = int(min(int(m, int64), starts(group + 1) - offset))
        call add_columns(last - done, tile(:, done + 1:last), total)
        done = last
        if (offset + last == starts(group + 1)) then
          total = total * (1 / real(starts(group + 1) - starts(group), real64))
          means(:, group) = total(:size(means, 1))
          total = 0
          group = group + 1
        end if
      end do
    end do
  end subroutine sweep

  pure subroutine measure(distance, width, m, panel, items, tile)
    !! From differences: |x|**2 + |y|**2 - 2 x.y would lose the near pairs that matter most.
    integer, intent(in) :: distance, m
    integer(int64), intent(in) :: width
    real(real64), intent(in) :: panel(tile_points, width), items(width, m)
    real(real64), intent(out) :: tile(tile_points, tile_items)
    integer(int64) :: k, n
    integer :: j

    do k = 1, width, tile_width
      n = min(int(tile_width, int64), width - k + 1)
      do j = 1, m, 4
        associate (a => items(k:, j), b => items(k:, min(j + 1, m)), &
                   c => items(k:, min(j + 2, m)), d => items(k:, min(j + 3, m)), &
                   sums => tile(:, j:j + 3))
          ! A constant first argument gives each distance a loop of its own.
          if (distance == manhattan) then
            call measure_four(manhattan, k > 1, n, panel(1, k), a, b, c, d, sums)
          else if (distance == euclidean .and. k + n > width) then
            call measure_four(euclidean, k > 1, n, panel(1, k), a, b, c, d, sums)
          else
            call measure_four(squared, k > 1, n, panel(1, k), a, b, c, d, sums)
          end if
        end associate
      end do
    end do
  end subroutine measure

  pure subroutine measure_four(distance, resume, width, panel, a, b, c, d, sums)
    !! Four items against two vectors of points at a time. Only scalars stay in registers.
    integer, value :: distance
    logical, value :: resume  !! Whether to add to `sums`
    integer(int64), value :: width
    real(real64), intent(in) :: panel(tile_points, width), a(width), b(width), c(width), d(width)
    real(real64), intent(inout) :: sums(tile_points, 4)
    integer, parameter :: half = tile_points / 2
    real(real64) :: a1, b1, c1, d1, a2, b2, c2, d2
    integer(int64) :: k
    integer :: i

    if (.not. resume) sums = 0
    if (width < 1) return  ! Never so, but the vectoriser must know it
    !$omp simd
    do i = 1, half
      a1 = sums(i, 1)
      b1 = sums(i, 2)
      c1 = sums(i, 3)
      d1 = sums(i, 4)
      a2 = sums(half + i, 1)
      b2 = sums(half + i, 2)
      c2 = sums(half + i, 3)
      d2 = sums(half + i, 4)
      !GCC$ unroll 1
      do k = 1, width
        a1 = a1 + term(distance, panel(i, k) - a(k))
        b1 = b1 + term(distance, panel(i, k) - b(k))
        c1 = c1 + term(distance, panel(i, k) - c(k))
        d1 = d1 + term(distance, panel(i, k) - d(k))
        a2 = a2 + term(distance, panel(half + i, k) - a(k))
        b2 = b2 + term(distance, panel(half + i, k) - b(k))
        c2 = c2 + term(distance, panel(half + i, k) - c(k))
        d2 = d2 + term(distance, panel(half + i, k) - d(k))
      end do
      sums(i, 1) = finish(distance, a1)
      sums(i, 2) = finish(distance, b1)
      sums(i, 3) = finish(distance, c1)
      sums(i, 4) = finish(distance, d1)
      sums(half + i, 1) = finish(distance, a2)
      sums(half + i, 2) = finish(distance, b2)
      sums(half + i, 3) = finish(distance, c2)
      sums(half + i, 4) = finish(distance, d2)
    end do
  end subroutine measure_four

  elemental real(real64) function term(distance, difference)
    integer, value :: distance
    real(real64), value :: difference

    term = merge(abs(difference), difference**2, distance == manhattan)
  end function term

  elemental real(real64) function finish(distance, total)
    integer, value :: distance
    real(real64), value :: total

    finish = merge(sqrt(total), total, distance == euclidean)
  end function finish

  pure subroutine add_columns(m, tile, total)
    integer, value :: m
    real(real64), intent(in) :: tile(tile_points, m)
    real(real64), intent(inout) :: total(tile_points)
    integer :: j

    do j = 1, m - 3, 4
      total = total + ((tile(:, j) + tile(:, j + 1)) + (tile(:, j + 2) + tile(:, j + 3)))
    end do
    do j = m - mod(m, 4) + 1, m
      total = total + tile(:, j)
    end do
  end subroutine add_columns

  pure subroutine apply_profile(pair, m, shift, tile, nearest)
    type(pair_function_type), intent(in) :: pair
    integer, intent(in) :: m
    real(real64), intent(in) :: shift(tile_points)
    real(real64), intent(inout) :: tile(tile_points, m), nearest(tile_points)
    integer :: i, j

    select case (pair%profile)
    case (exponential)
      do j = 1, m
        !$omp simd
        do i = 1, tile_points
          nearest(i) = min(nearest(i), tile(i, j))
          tile(i, j) = pair%rate * (shift(i) - tile(i, j))
        end do
      end do
      call decay_all(tile_points * m, tile)
    case (ramp)
      tile = max(0.0_real64, 1 - pair%rate * tile)
    case (step)
      tile = merge(1.0_real64, 0.0_real64, pair%rate * tile < 1)
    case default
      return
    end select
  end subroutine apply_profile

#include "../pointwise/numerics.inc"

end module athena_py__pairwise
