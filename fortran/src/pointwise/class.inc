! Losses for classes. `floor` is the loss's epsilon.

pure logical function all_hard(y)
  real(wp), intent(in) :: y(n)
  integer(merge(int32, int64, wp == real32)) :: seen
  integer :: i

  seen = 0
  do i = 1, n
    seen = ior(seen, transfer(y(i) * y(i) - y(i), seen))
  end do
  all_hard = seen == 0
end function all_hard

elemental subroutine bce(ratio, x, y, from_logits, hard, floor, loss, slope, curvature, p, q, odds)
  real(wp), intent(in) :: ratio  !! With logits, exp(-abs(x)): the odds of the less likely label
  real(wp), intent(in) :: x, y, floor
  logical, intent(in) :: from_logits
  logical, intent(in) :: hard  !! y is 0 or 1, so one logarithm will do
  real(wp), intent(out) :: loss, slope, curvature
  real(wp), intent(out), optional :: p, q  !! The probability and its complement
  real(wp), intent(out), optional :: odds  !! If present, `loss` lacks log1p(odds)
  real(wp) :: likely, unlikely, against, complement, chosen, miss, over_p, over_q

  if (from_logits) then
    likely = 1 / (1 + ratio)
    unlikely = ratio * likely
    against = merge(1 - y, y, x >= 0)  ! The target's share on the unlikely side
    loss = zero_wins(against, abs(x))
    if (present(odds)) then
      odds = ratio
    else
      loss = loss + log1p(ratio)
    end if
    slope = merge(against - unlikely, unlikely - against, x >= 0)
    curvature = likely * unlikely
    if (present(p)) p = merge(likely, unlikely, x >= 0)
    if (present(q)) q = merge(unlikely, likely, x >= 0)
    return
  end if

  complement = 1 - x
  if (hard) then
    chosen = at_least(merge(x, complement, y == 1), floor)
    over_p = 1 / chosen
    miss = merge(1 - floor, merge(complement, x, y == 1), chosen == floor)
    if (present(odds)) then
      odds = miss * over_p
      loss = 0
    else
      loss = 0 - ln_near(chosen, -miss)
    end if
    slope = (1 - 2 * y) * over_p
    curvature = over_p * over_p
  else
    over_p = 1 / at_least(x, floor)
    over_q = 1 / at_least(complement, floor)
    loss = (y - 1) * ln_near(at_least(complement, floor), -x) - y * ln(at_least(x, floor))
    slope = (1 - y) * over_q - y * over_p
    curvature = (1 - y) * over_q * over_q + y * over_p * over_p
    if (present(odds)) odds = 0
  end if
  if (present(p)) p = x
  if (present(q)) q = complement
end subroutine bce

elemental subroutine focal(this, ratio, x, y, hard, loss, slope, curvature)
  !! BCE times miss**gamma, where miss is the probability of the wrong label (Lin et al., 2017).
  type(focal_loss_type), intent(in) :: this
  real(wp), intent(in) :: ratio, x, y
  logical, intent(in) :: hard
  real(wp), intent(out) :: loss, slope, curvature
  real(wp) :: gamma, ce, ce_slope, ce_curvature, p, q, miss, factor, rate, bend

  call bce(ratio, x, y, this%from_logits, hard, narrow(this%epsilon), ce, ce_slope, &
           ce_curvature, p, q)
  gamma = real(this%gamma, wp)
  miss = at_least(y * q + (1 - y) * p, tiny(p))
  if (this%gamma == 2) then
    factor = miss * miss
  else
    factor = decay(gamma * ln(miss))
  end if
  factor = factor * (y * class_weight(this%alpha, this%alpha) &
                     + (1 - y) * class_weight(this%alpha, 1 - this%alpha))
  ! The first derivative of miss, over miss, and the ratio of its second to its first.
  rate = (1 - 2 * y) * merge(p * q, 1.0_wp, this%from_logits) / miss
  bend = merge(q - p, 0.0_wp, this%from_logits)
  loss = factor * ce
  associate (pull => gamma * zero_wins(rate, ce))
    slope = factor * (pull + ce_slope)
    curvature = factor * (pull * ((gamma - 1) * rate + bend) + 2 * gamma * (rate * ce_slope) &
                          + ce_curvature)
  end associate
end subroutine focal

elemental real(wp) function class_weight(alpha, weight)
  real(real64), intent(in) :: alpha, weight

  class_weight = real(merge(1.0_real64, weight, alpha == no_alpha), wp)
end function class_weight

elemental subroutine hinge(p, y, loss, slope, curvature)
  real(wp), intent(in) :: p, y
  real(wp), intent(out) :: loss, slope, curvature

  loss = at_least(1 - (2 * y - 1) * p, 0.0_wp)
  slope = merge(1 - 2 * y, loss, loss > 0)
  curvature = 0
end subroutine hinge

elemental subroutine cce(p, y, floor, loss, slope, curvature)
  real(wp), intent(in) :: p, y, floor
  real(wp), intent(out) :: loss, slope, curvature

  associate (floored => at_least(p, floor))
    loss = 0 - y * ln(floored)
    slope = 0 - y / floored
    curvature = -slope / floored
  end associate
end subroutine cce

elemental real(wp) function floored_ratio(y, p, floor)
  !! With both floored, equal inputs give exactly 1.
  real(wp), intent(in) :: y, p, floor

  floored_ratio = at_least(y, floor) / at_least(p, floor)
end function floored_ratio

elemental subroutine kl_div(ratio, p, y, floor, loss, slope, curvature)
  real(wp), intent(in) :: ratio, p, y, floor
  real(wp), intent(out) :: loss, slope, curvature

  loss = y * ln(ratio)
  slope = 0 - ratio * merge(y * (1 / floor), 1.0_wp, y < floor)
  curvature = -slope / at_least(p, floor)
end subroutine kl_div

elemental subroutine nll(log_p, y, loss, slope, curvature)
  real(wp), intent(in) :: log_p, y
  real(wp), intent(out) :: loss, slope, curvature

  loss = 0 - zero_wins(y, log_p)
  slope = merge(0 - y, log_p, log_p == log_p)
  curvature = 0
end subroutine nll
