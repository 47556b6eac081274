! Cross-entropy from logits, for a block of whole samples. A sample's loss goes in its first entry.

subroutine softmax_cce(z, y, value, slope, curvature)
  !! Lays the samples out for softmax_lanes: a narrow sample in each lane, or a wide one across all.
  real(wp), intent(in) :: z(width, n / width), y(width, n / width)
  real(wp), intent(out) :: value(width, n / width)
  real(wp), intent(out), optional :: slope(width, n / width), curvature(width, n / width)
  integer, parameter :: narrowest_wide = 3 * lanes
  real(wp), dimension(lanes, narrowest_wide) :: logits, targets
  real(wp), allocatable :: long_logits(:), long_targets(:)
  real(wp) :: losses(lanes)
  real(real64) :: padding
  integer :: first, m, k, depth

  value = 0
  if (width < narrowest_wide) then
    do first = 1, n / width, lanes
      m = min(lanes, n / width - first + 1)
      if (m == lanes) then
        do k = 1, width
          logits(:, k) = z(k, first:first + lanes - 1)
          targets(:, k) = y(k, first:first + lanes - 1)
        end do
      else
        logits(:, :width) = 0
        targets(:, :width) = 0
        logits(:m, :width) = transpose(z(:, first:))
        targets(:m, :width) = transpose(y(:, first:))
      end if
      call softmax_lanes(width, .false., logits, targets, losses)
      value(1, first:first + m - 1) = losses(:m)
      if (present(slope)) slope(:, first:first + m - 1) = transpose(targets(:m, :width))
      if (present(curvature)) curvature(:, first:first + m - 1) = transpose(logits(:m, :width))
    end do
  else
    depth = (width - 1) / lanes + 1
    padding = minus_infinity
    allocate(long_logits(lanes * depth), long_targets(lanes * depth))
    do first = 1, n / width
      long_logits(:width) = z(:, first)
      long_logits(width + 1:) = real(padding, wp)
      long_targets(:width) = y(:, first)
      long_targets(width + 1:) = 0
      call softmax_lanes(depth, .true., long_logits, long_targets, losses)
      value(1, first) = losses(1)
      if (present(slope)) slope(:, first) = long_targets(:width)
      if (present(curvature)) curvature(:, first) = long_logits(:width)
    end do
  end if
end subroutine softmax_cce

subroutine softmax_lanes(depth, one_sample, z, y, loss)
  !! The top class is kept out of the sum of exponentials, so a confident answer loses no digits.
  integer, intent(in) :: depth
  logical, intent(in) :: one_sample  !! All lanes belong to the same sample
  real(wp), intent(inout) :: z(lanes, depth)  !! Logits; on return, curvatures
  real(wp), intent(inout) :: y(lanes, depth)  !! Targets; on return, slopes
  real(wp), intent(out) :: loss(lanes)
  real(wp), dimension(lanes) :: top, rest, ties, mass, inverse
  real(wp) :: gap, p
  integer :: k, i

  top = z(:, 1)
  do k = 2, depth
    do i = 1, lanes
      top(i) = merge(z(i, k), top(i), z(i, k) > top(i))
    end do
  end do
  if (one_sample) top = maxval(top)
  rest = 0
  ties = 0
  mass = 0
  loss = 0
  do k = 1, depth
    do i = 1, lanes
      gap = merge(0.0_wp, z(i, k) - top(i), z(i, k) == top(i))
      z(i, k) = decay(gap)
      ties(i) = ties(i) + merge(1.0_wp, 0.0_wp, z(i, k) == 1)
      rest(i) = rest(i) + merge(0.0_wp, z(i, k), z(i, k) == 1)
      mass(i) = mass(i) + y(i, k)
      loss(i) = loss(i) - zero_wins(y(i, k), gap)
    end do
  end do
  if (one_sample) then
    rest = sum(rest)
    ties = sum(ties)
    mass = sum(mass)
    loss = sum(loss)
  end if
  do i = 1, lanes
    ! A tie between infinite logits has no limit, and becomes NaN.
    rest(i) = rest(i) + (ties(i) - 1) + merge(top(i) - top(i), 0.0_wp, ties(i) > 1)
    inverse(i) = 1 / (1 + rest(i))
    loss(i) = loss(i) + mass(i) * log1p(rest(i))
  end do
  do k = 1, depth
    do i = 1, lanes
      p = z(i, k) * inverse(i)
      y(i, k) = scale * merge((mass(i) - y(i, k) - y(i, k) * rest(i)) * inverse(i), &
                              mass(i) * p - y(i, k), z(i, k) == 1)
      z(i, k) = scale * mass(i) * p * merge(rest(i) * inverse(i), 1 - p, z(i, k) == 1)
    end do
  end do
end subroutine softmax_lanes
