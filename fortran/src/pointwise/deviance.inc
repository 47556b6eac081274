! Half deviances on the log link: z is the logarithm of the predicted mean. Near a perfect fit
! their terms cancel, so there a series in d = z - ln y takes over.

elemental subroutine poisson(z, y, loss, slope, curvature)
  real(wp), intent(in) :: z, y
  real(wp), intent(out) :: loss, slope, curvature
  real(wp) :: mean, d

  mean = exp(z)
  d = z - log(at_least(y, tiny(y)))
  slope = mean - y
  loss = merge(y * d * d * exp_excess(d), slope - zero_wins(y, d), abs(d) < 0.5_wp)
  loss = merge(slope, loss, slope > huge(slope))
  curvature = mean
end subroutine poisson

elemental subroutine gamma_deviance(z, y, loss, slope, curvature)
  real(wp), intent(in) :: z, y
  real(wp), intent(out) :: loss, slope, curvature
  real(wp) :: d

  d = z - log(y)
  curvature = exp(-d)
  slope = 1 - curvature
  loss = merge(d * d * exp_excess(-d), d - slope, abs(d) < 0.5_wp)
  loss = merge(curvature, loss, curvature > huge(curvature))
end subroutine gamma_deviance

elemental subroutine tweedie(log_mean, y, a, b, loss, slope, curvature)
  real(wp), intent(in) :: log_mean, y
  real(wp), intent(in) :: a, b  !! 2 - power and 1 - power; either may be zero
  real(wp), intent(out) :: loss, slope, curvature
  real(wp) :: z, log_y, d, mean_term, cross_term, y_term, over_a, over_b

  over_a = 1 / merge(1.0_wp, a, a == 0)
  over_b = 1 / merge(1.0_wp, b, b == 0)
  z = clip(log_mean, huge(z))
  log_y = log(merge(1.0_wp, y, y <= 0))
  d = z - log_y
  mean_term = exp(a * z)
  cross_term = zero_wins(y, exp(b * z))
  y_term = exp(a * log_y)
  ! Each part is (y_term * exp(c d) - y_term) / c, for c = a and b, less a common y_term * d.
  loss = merge(y_term * (a * d) * d * exp_excess(a * d), &
               (mean_term - y_term) * over_a - y_term * d, abs(a * d) < 0.5_wp) &
       - merge(y_term * (b * d) * d * exp_excess(b * d), &
               (cross_term - y_term) * over_b - y_term * d, abs(b * d) < 0.5_wp)
  ! Far from the fit that common term would swamp a bounded loss.
  loss = merge((mean_term - y_term) * over_a - (cross_term - y_term) * over_b, loss, &
               min(abs(a * d), abs(b * d)) >= 0.5_wp)
  loss = merge(mean_term * over_a - cross_term * over_b, loss, y <= 0)
  slope = mean_term - cross_term
  loss = merge(mean_term + abs(cross_term), loss, mean_term + abs(cross_term) > huge(z))
  curvature = a * mean_term - b * cross_term
end subroutine tweedie
