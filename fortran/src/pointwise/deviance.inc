! Half deviances on the log link: z is the logarithm of the predicted mean. Near a perfect fit
! their textbook terms cancel, so they are written in d = z - ln y, or z where y is 0.

elemental subroutine poisson(d, y, loss, slope, curvature)
  real(wp), intent(in) :: d, y
  real(wp), intent(out) :: loss, slope, curvature

  call scaled_exp(merge(1.0_wp, y, y == 0), d, curvature, slope, loss)
  slope = merge(curvature, slope, y == 0)
  loss = merge(curvature, loss, y == 0)
end subroutine poisson

pure logical function all_moderate(z, y)
  !! Whether exp(z) and y are so far from overflow and underflow that their ratio is too.
  real(wp), intent(in) :: z(n), y(n)
  integer, parameter :: ip = merge(int32, int64, wp == real32)
  real(wp), parameter :: most = 40
  integer(ip) :: signs
  integer :: i

  signs = 0
  do i = 1, n
    signs = ior(ior(signs, transfer(most - abs(z(i)), signs)), &
                ior(transfer(y(i) - exp(-most), signs), transfer(exp(most) - y(i), signs)))
  end do
  all_moderate = signs >= 0
end function all_moderate

elemental subroutine gamma_deviance(d, moderate, loss, slope, curvature)
  real(wp), intent(in) :: d
  logical, intent(in) :: moderate
  real(wp), intent(out) :: loss, slope, curvature

  call scaled_exp(1.0_wp, -d, curvature, slope, loss, moderate)
  slope = 0 - slope
end subroutine gamma_deviance

elemental subroutine tweedie(z, y, a, b, loss, slope, curvature)
  real(wp), intent(in) :: z, y
  real(wp), intent(in) :: a, b  !! 2 - power and 1 - power; either may be zero
  real(wp), intent(out) :: loss, slope, curvature
  real(wp) :: d, y_term, mean_term, cross_term, gain_a, gain_b, excess_a, excess_b, miss

  if (a == 0.5_wp) then
    ! At the default power the deviance is a perfect square, and needs no logarithm.
    mean_term = grow(0.5_wp * z)
    miss = merge(1.0_wp, 1 - sqrt(y) / mean_term, y == 0)
    cross_term = merge(0.0_wp, y / mean_term, y == 0)
    loss = 2 * (mean_term - sqrt(y)) * miss
    slope = (mean_term + sqrt(y)) * miss
  else
    d = clip(z, huge(z)) - ln_or_0(y)
    y_term = grow(a * ln_or_0(y))
    call scaled_exp(y_term, a * d, mean_term, gain_a, excess_a)
    call scaled_exp(merge(y, y_term, y <= 0), b * d, cross_term, gain_b, excess_b)
    associate (over_a => 1 / merge(1.0_wp, a, a == 0), over_b => 1 / merge(1.0_wp, b, b == 0))
      ! The two excesses share a term in d, which far from the fit would swamp a bounded loss.
      loss = merge(gain_a * over_a - gain_b * over_b, excess_a * over_a - excess_b * over_b, &
                   min(abs(a), abs(b)) * abs(d) > 1)
      loss = merge(mean_term * over_a - cross_term * over_b, loss, y <= 0)
    end associate
    slope = merge(mean_term - cross_term, gain_a - gain_b, y <= 0 .or. min(a * d, b * d) < -1)
    associate (extent => mean_term + abs(cross_term))  ! Both terms may overflow
      slope = merge(sign(extent, d), slope, extent > huge(z))
      loss = merge(extent, loss, extent > huge(z))
    end associate
  end if
  curvature = a * mean_term - b * cross_term
end subroutine tweedie
