  !! Cross-entropy from logits, for a block of whole samples.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  implicit none (type, external)
  private
  public :: softmax_cce

  interface softmax_cce
    module procedure softmax_block
  end interface softmax_cce

  integer, parameter :: lanes = 32  ! GCC would unroll a loop of 16, not vectorise it
  integer, parameter :: narrowest_wide = 2 * lanes

contains

  subroutine softmax_block(width, samples, z, scale, value, slope, curvature, y, classes)
    !! Lays samples out for softmax_lanes: a narrow one in each lane, or a wide one across all.
    integer, intent(in) :: width, samples
    real(wp), intent(in) :: z(width * samples), scale
    real(wp), intent(out) :: value(:)  !! One for each sample
    real(wp), intent(out), optional :: slope(width * samples), curvature(width * samples)
    real(wp), intent(in), optional :: y(width * samples)
    integer, intent(in), optional :: classes(samples)  !! Instead of y; 0 for none
    real(wp), dimension(lanes, narrowest_wide) :: logits, targets
    real(wp), allocatable :: long_logits(:), long_targets(:)
    real(wp) :: losses(lanes)
    real(real64) :: minus_infinity
    integer :: first, last, m, at, k, depth

    if (width < narrowest_wide) then
      do first = 1, samples, lanes
        last = min(first + lanes - 1, samples)
        m = last - first + 1
        at = (first - 1) * width
        call to_lanes(width, m, z(at + 1:), logits)
        if (present(y)) then
          call to_lanes(width, m, y(at + 1:), targets)
        else
          targets(:, :width) = 0
          do k = 1, m
            if (classes(first + k - 1) > 0) targets(k, classes(first + k - 1)) = 1
          end do
        end if
        call softmax_lanes(width, .false., scale, present(slope), logits, targets, losses)
        value(first:last) = losses(:m)
        if (present(slope)) call from_lanes(width, m, targets, slope(at + 1:))
        if (present(curvature)) call from_lanes(width, m, logits, curvature(at + 1:))
      end do
    else
      depth = (width - 1) / lanes + 1
      minus_infinity = transfer(shiftl(-1_int64, 52), minus_infinity)
      allocate(long_logits(lanes * depth), long_targets(lanes * depth))
      do k = 1, samples
        at = (k - 1) * width
        long_logits(:width) = z(at + 1:at + width)
        long_logits(width + 1:) = real(minus_infinity, wp)
        long_targets(:) = 0
        if (present(y)) then
          long_targets(:width) = y(at + 1:at + width)
        else if (classes(k) > 0) then
          long_targets(classes(k)) = 1
        end if
        call softmax_lanes(depth, .true., scale, present(slope), long_logits, long_targets, losses)
        value(k) = losses(1)
        if (present(slope)) slope(at + 1:at + width) = long_targets(:width)
        if (present(curvature)) curvature(at + 1:at + width) = long_logits(:width)
      end do
    end if
  end subroutine softmax_block

  pure subroutine to_lanes(width, m, rows, laned)
    integer, intent(in) :: width, m
    real(wp), intent(in) :: rows(width, m)
    real(wp), intent(out) :: laned(lanes, width)
    integer :: k

    if (m < lanes) laned = 0
    do k = 1, width
      laned(:m, k) = rows(k, :)
    end do
  end subroutine to_lanes

  pure subroutine from_lanes(width, m, laned, rows)
    integer, intent(in) :: width, m
    real(wp), intent(in) :: laned(lanes, width)
    real(wp), intent(out) :: rows(width, m)

    rows = transpose(laned(:m, :))
  end subroutine from_lanes

  pure subroutine softmax_lanes(depth, one_sample, scale, derivatives, z, y, loss)
    !! The top class is kept out of the sum of exponentials, so a confident answer loses no digits.
    integer, intent(in) :: depth
    logical, intent(in) :: one_sample  !! All lanes belong to the same sample
    real(wp), intent(in) :: scale
    logical, intent(in) :: derivatives
    real(wp), intent(inout) :: z(lanes, depth)  !! Logits; on return, curvatures
    real(wp), intent(inout) :: y(lanes, depth)  !! Targets; on return, slopes
    real(wp), intent(out) :: loss(lanes)
    real(wp), dimension(lanes) :: top, rest, ties, mass, inverse
    real(wp) :: p
    integer :: k, i

    top = z(:, 1)
    do k = 2, depth
      top = merge(z(:, k), top, z(:, k) > top)
    end do
    if (one_sample) top = maxval(top)
    mass = 0
    loss = 0
    do k = 1, depth
      z(:, k) = merge(0.0_wp, z(:, k) - top, z(:, k) == top)
      mass = mass + y(:, k)
      loss = loss - zero_wins(y(:, k), z(:, k))
    end do
    call decay_all(lanes * depth, z)
    rest = 0
    ties = 0
    do k = 1, depth
      ties = ties + merge(1.0_wp, 0.0_wp, z(:, k) == 1)
      rest = rest + merge(0.0_wp, z(:, k), z(:, k) == 1)
    end do
    if (one_sample) then
      rest = across(rest)
      ties = across(ties)
      mass = across(mass)
      loss = across(loss)
    end if
    ! A tie between infinite logits has no limit, and becomes NaN.
    rest = rest + (ties - 1) + merge(top - top, 0.0_wp, ties > 1)
    loss = loss + mass * log1p(rest)
    if (.not. derivatives) return

    inverse = 1 / (1 + rest)
    do k = 1, depth
      do i = 1, lanes
        p = z(i, k) * inverse(i)
        y(i, k) = scale * merge((mass(i) - y(i, k) - y(i, k) * rest(i)) * inverse(i), &
                                mass(i) * p - y(i, k), z(i, k) == 1)
        z(i, k) = scale * mass(i) * p * merge(rest(i) * inverse(i), 1 - p, z(i, k) == 1)
      end do
    end do
  end subroutine softmax_lanes

  pure subroutine decay_all(n, x)
    integer, intent(in) :: n
    real(wp), intent(inout) :: x(n)

    x = decay(x)
  end subroutine decay_all

  pure real(wp) function across(x)
    !! The sum of the lanes, with few additions in a row.
    real(wp), intent(in) :: x(lanes)

    associate (eight => (x(1:8) + x(9:16)) + (x(17:24) + x(25:32)))
      across = sum(eight(1:4) + eight(5:8))
    end associate
  end function across

#include "numerics.inc"
