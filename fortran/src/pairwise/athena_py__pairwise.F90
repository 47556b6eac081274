module athena_py__pairwise
  !! Means of a distance or kernel between points and groups of items, without storing the pairs.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  implicit none (type, external)
  private
  public :: pair_function_type, pairwise_means

  integer, parameter :: wp = real64
  integer, parameter, public :: squared = 1, euclidean = 2, manhattan = 3
  !> What is made of a distance d: d, exp(-rate d), max(0, 1 - rate d), or 1 where rate d < 1.
  integer, parameter, public :: identity = 1, exponential = 2, ramp = 3, step = 4

  !> A tile of points by items stays in the level 1 cache.
  integer, parameter :: tile_points = 32, tile_items = 64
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
    real(real64), allocatable :: panel(:, :)
    real(real64) :: shift(tile_points), nearest(tile_points)
    integer(int64) :: last
    integer :: i, n

    last = min(first + tile_points - 1, size(points, 2, int64))
    n = int(last - first + 1)
    ! Vectors run across points, so that no sum has to cross lanes. Spare lanes repeat the last.
    allocate (panel(tile_points, size(points, 1, int64)))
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
    integer :: m, j

    nearest = huge(nearest)
    total = 0
    group = 1
    do offset = starts(1), starts(size(starts)) - 1, tile_items
      m = int(min(int(tile_items, int64), starts(size(starts)) - offset))
      call measure(pair%distance, size(panel, 2, int64), m, panel, &
                   items(:, offset + 1:offset + m), tile)
      call apply_profile(pair, m, shift, tile, nearest)
      do j = 1, m
        total = total + tile(:, j)
        if (offset + j == starts(group + 1)) then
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
    integer :: j

    do j = 1, m, 4
      associate (a => items(:, j), b => items(:, min(j + 1, m)), c => items(:, min(j + 2, m)), &
                 d => items(:, min(j + 3, m)))
        ! A constant first argument gives each kind of sum a loop of its own.
        if (distance == manhattan) then
          call measure_four(.true., width, panel, a, b, c, d, tile(:, j:j + 3))
        else
          call measure_four(.false., width, panel, a, b, c, d, tile(:, j:j + 3))
        end if
      end associate
      if (distance == euclidean) tile(:, j:j + 3) = sqrt(tile(:, j:j + 3))
    end do
  end subroutine measure

  pure subroutine measure_four(absolute, width, panel, a, b, c, d, sums)
    !! Four items against two vectors of points at a time. Only scalars stay in registers.
    logical, value :: absolute
    integer(int64), value :: width
    real(real64), intent(in) :: panel(tile_points, width), a(width), b(width), c(width), d(width)
    real(real64), intent(out) :: sums(tile_points, 4)
    integer, parameter :: half = tile_points / 2
    real(real64) :: a1, b1, c1, d1, a2, b2, c2, d2
    integer(int64) :: k
    integer :: i

    if (width < 1) return
    !$omp simd
    do i = 1, half
      a1 = 0; b1 = 0; c1 = 0; d1 = 0; a2 = 0; b2 = 0; c2 = 0; d2 = 0
      do k = 1, width
        a1 = a1 + term(absolute, panel(i, k) - a(k))
        b1 = b1 + term(absolute, panel(i, k) - b(k))
        c1 = c1 + term(absolute, panel(i, k) - c(k))
        d1 = d1 + term(absolute, panel(i, k) - d(k))
        a2 = a2 + term(absolute, panel(half + i, k) - a(k))
        b2 = b2 + term(absolute, panel(half + i, k) - b(k))
        c2 = c2 + term(absolute, panel(half + i, k) - c(k))
        d2 = d2 + term(absolute, panel(half + i, k) - d(k))
      end do
      sums(i, 1) = a1; sums(i, 2) = b1; sums(i, 3) = c1; sums(i, 4) = d1
      sums(half + i, 1) = a2; sums(half + i, 2) = b2; sums(half + i, 3) = c2; sums(half + i, 4) = d2
    end do
  end subroutine measure_four

  elemental real(real64) function term(absolute, difference)
    logical, value :: absolute
    real(real64), value :: difference

    term = merge(abs(difference), difference**2, absolute)
  end function term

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
          tile(i, j) = decay(pair%rate * (shift(i) - tile(i, j)))
        end do
      end do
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
