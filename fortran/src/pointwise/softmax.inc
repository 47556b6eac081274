  !! Cross-entropy from logits, for a block of whole samples.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use athena_py__task, only: tile_size
  use athena_py__vectors, only: vector_bits
  implicit none (type, external)
  private
  public :: softmax_cce, softmax_cce_at_labels

  interface softmax_cce
    module procedure softmax_block
  end interface softmax_cce

  interface softmax_cce_at_labels
    module procedure softmax_at_labels
  end interface softmax_cce_at_labels

  integer, parameter :: lanes = 32  ! GCC would unroll a loop of 16, not vectorise it
  integer, parameter :: narrowest_wide = 2 * lanes
  integer, parameter :: reach = vector_bits / storage_size(1.0_wp)  ! The entries in a vector

contains

  subroutine softmax_block(width, samples, z, y, scale, value, slope, curvature)
    !! Lays samples out for softmax_lanes: a narrow one in each lane, or a wide one across all.
    integer, intent(in) :: width, samples
    real(wp), intent(in) :: z(width * samples), y(width * samples), scale
    real(wp), intent(out) :: value(:)  !! One for each sample
    real(wp), intent(out), optional :: slope(width * samples), curvature(width * samples)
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
        call to_lanes(width, m, y(at + 1:), targets)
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
        long_targets(:width) = y(at + 1:at + width)
        long_targets(width + 1:) = 0
        call softmax_lanes(depth, .true., scale, present(slope), long_logits, long_targets, losses)
        value(k) = losses(1)
        if (present(slope)) slope(at + 1:at + width) = long_targets(:width)
        if (present(curvature)) curvature(at + 1:at + width) = long_logits(:width)
      end do
    end if
  end subroutine softmax_block

  subroutine softmax_at_labels(width, samples, z, classes, scale, done, value, slope)
    !! Moderate logits need no shift by their sample's largest, so they can stay where they lie.
    integer, intent(in) :: width, samples, classes(samples)
    real(wp), intent(in) :: z(width * samples), scale
    logical, intent(out) :: done  !! False if a logit is too large for that
    real(wp), intent(out) :: value(samples)
    real(wp), intent(inout), optional :: slope(width * samples)
    real(wp), target :: stack(tile_size + reach)
    real(wp), allocatable, target :: heap(:)

    if (size(z) <= tile_size) then
      call unshifted(width, samples, z, classes, scale, stack, done, value, slope)
    else
      allocate(heap(size(z) + reach))
      call unshifted(width, samples, z, classes, scale, heap, done, value, slope)
    end if
  end subroutine softmax_at_labels

  pure subroutine unshifted(width, samples, z, classes, scale, odds, done, value, slope)
    integer, value :: width, samples
    integer, intent(in) :: classes(samples)
    real(wp), intent(in) :: z(width * samples)
    real(wp), value :: scale
    real(wp), intent(out) :: odds(width * samples + reach), value(samples)
    logical, intent(out) :: done
    real(wp), intent(inout), optional :: slope(width * samples)
    integer, parameter :: ip = merge(int32, int64, wp == real32)
    integer(ip), parameter :: largest = transfer(0.4_wp * log(huge(1.0_wp)), 0_ip)
    real(wp), dimension(tile_size) :: own, rest
    real(wp) :: factor
    integer(ip) :: signs
    integer(int64) :: i, j, k, s, at

    signs = 0
    do i = 1, size(z)
      odds(i) = near_exp(z(i))
      signs = ior(signs, largest - iand(transfer(z(i), signs), huge(signs)))
    end do
    done = signs >= 0 .and. width <= 1 / epsilon(z)
    if (.not. done) return
    odds(size(z) + 1:) = 0
    ! The label's class is kept out of the sum, so a confident answer loses no digits.
    !GCC$ novector
    do s = 1, samples
      at = (s - 1) * width + classes(s)
      own(s) = odds(at)
      odds(at) = 0
    end do
    call sum_samples(width, samples, odds, rest)
    value = log1p(rest(:samples) / own(:samples))
    if (.not. present(slope)) return

    own(:samples) = 1 / (own(:samples) + rest(:samples))
    do s = 1, samples
      at = (s - 1) * width
      factor = own(s)
      if (width < narrowest_wide .and. at + width + reach <= size(z)) then
        ! Whole vectors: what runs into the next sample is overwritten in its turn.
        do j = at, at + width - 1, reach
          !GCC$ unroll 1
          do k = 1, reach
            slope(j + k) = scale * (factor * odds(j + k))
          end do
        end do
      else
        slope(at + 1:at + width) = scale * (factor * odds(at + 1:at + width))
      end if
      slope(at + classes(s)) = -scale * (factor * rest(s))
    end do
  end subroutine unshifted

  pure subroutine sum_samples(width, samples, x, totals)
    integer, value :: width, samples
    real(wp), intent(in) :: x(width * samples + reach)
    real(wp), intent(out) :: totals(samples)
    integer, parameter :: few = min(8, reach)
    real(wp) :: sums(lanes), parts(few, tile_size / 4), mask(few), part(few)
    real(real64) :: total
    integer(int64) :: j, k, s, at, whole

    if (width >= narrowest_wide) then
      do s = 1, samples
        total = 0
        do at = (s - 1) * width, s * width - 1, lanes**2
          sums = 0
          whole = min(at + lanes**2, s * width)
          do j = at, whole - lanes, lanes
            sums = sums + x(j + 1:j + lanes)
          end do
          sums(:whole - j) = sums(:whole - j) + x(j + 1:whole)
          total = total + across(sums)
        end do
        totals(s) = real(total, wp)
      end do
    else if (width >= 4) then
      whole = (width - 1) / few * few
      mask = merge(1, 0, [(whole + k <= width, k=1, few)])
      do s = 1, samples
        at = (s - 1) * width
        !GCC$ unroll 1
        do k = 1, few
          part(k) = mask(k) * x(at + whole + k)
        end do
        do j = at, at + whole - 1, few
          !GCC$ unroll 1
          do k = 1, few
            part(k) = part(k) + x(j + k)
          end do
        end do
        parts(:, s) = part
      end do
      totals = sum(parts(:, :samples), dim=1)
    else
      totals = x(1:width * samples:width)
      do k = 2, width
        totals = totals + x(k:width * samples:width)
      end do
    end if
  end subroutine sum_samples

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

  pure real(wp) function across(x)
    !! The sum of the lanes, with few additions in a row.
    real(wp), intent(in) :: x(lanes)

    associate (eight => (x(1:8) + x(9:16)) + (x(17:24) + x(25:32)))
      across = sum(eight(1:4) + eight(5:8))
    end associate
  end function across

#include "numerics.inc"
