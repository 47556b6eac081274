! Losses of the residual r = predicted - expected, each with its slope and curvature.

elemental subroutine mse(r, loss, slope, curvature)
  real(wp), intent(in) :: r
  real(wp), intent(out) :: loss, slope, curvature

  loss = r * r
  slope = 2 * r
  curvature = 2
end subroutine mse

elemental subroutine two_slopes(r, below, above, loss, slope, curvature)
  !! MAE and the pinball loss. The slope at the kink is 0.
  real(wp), intent(in) :: r, below, above
  real(wp), intent(out) :: loss, slope, curvature

  slope = merge(above, r, r > 0)
  slope = merge(below, slope, r < 0)
  loss = slope * r
  curvature = 0
end subroutine two_slopes

elemental subroutine huber(r, gamma, factor, loss, slope, curvature)
  real(wp), intent(in) :: r
  real(wp), intent(in) :: gamma  !! Where the loss turns linear
  real(wp), intent(in) :: factor  !! 1 for Huber, 1 / gamma for smooth L1
  real(wp), intent(out) :: loss, slope, curvature

  associate (clipped => clip(r, gamma))
    slope = factor * clipped
    loss = slope * (r - 0.5_wp * clipped)
  end associate
  curvature = merge(factor, 0.0_wp, abs(r) <= gamma)
end subroutine huber

elemental subroutine pseudo_huber(r, gamma, loss, slope, curvature)
  real(wp), intent(in) :: r, gamma
  real(wp), intent(out) :: loss, slope, curvature
  real(wp), parameter :: far = 1 / epsilon(r)  ! Beyond this the loss is linear, to rounding
  real(wp) :: u, root, inverse

  u = clip(r * (1 / gamma), far)
  root = sqrt(1 + u * u)
  inverse = 1 / (root * (1 + root))
  ! gamma**2 * (root - 1) would cancel near zero.
  loss = r * (gamma * (u * root * inverse))
  slope = gamma * (u * (1 + root) * inverse)
  curvature = merge(((1 + root) * inverse)**3, 0.0_wp, abs(u) < far)
end subroutine pseudo_huber

elemental real(wp) function curved_part(r)
  !! Of abs(r). Log-cosh is linear beyond 40, to rounding, and exp(2 * 40) fits in real32.
  real(wp), intent(in) :: r

  curved_part = merge(40.0_wp, abs(r), abs(r) > 40)
end function curved_part

elemental subroutine log_cosh(gain, r, loss, slope, curvature)
  real(wp), intent(in) :: gain  !! exp(a) - 1
  real(wp), intent(in) :: r
  real(wp), intent(out) :: loss, slope, curvature
  real(wp) :: a, square

  a = curved_part(r)
  square = gain * (2 + gain)  ! exp(2 a) - 1
  loss = log1p(gain * gain / (2 + 2 * gain)) + (abs(r) - a)
  slope = sign(square / (2 + square), r)
  curvature = merge((2 * (1 + gain) / (2 + square))**2, 0.0_wp, a == abs(r))
end subroutine log_cosh

elemental subroutine cauchy(r, gamma, loss, slope, curvature)
  real(wp), intent(in) :: r, gamma
  real(wp), intent(out) :: loss, slope, curvature
  real(wp) :: u, x, inverse
  logical :: far

  u = r * (1 / gamma)
  ! Far out, 1 + u**2 is u**2 and may overflow, so the square is taken out of the logarithm.
  far = abs(u) > 4 / epsilon(u)
  x = merge(abs(u), u * u, far)
  inverse = 1 / (1 + x)
  loss = gamma * (merge(gamma, 0.5_wp * gamma, far) * log1p(x))
  slope = merge(sign(gamma, r), r, far) * inverse
  curvature = merge(-inverse, (1 - x) * inverse, far) * inverse
end subroutine cauchy

elemental subroutine tukey(r, gamma, loss, slope, curvature)
  real(wp), intent(in) :: r, gamma
  real(wp), intent(out) :: loss, slope, curvature
  real(wp) :: clipped, rest

  clipped = clip(r, gamma)
  ! 1 - (r / gamma)**2, as a product that is exactly zero from gamma on.
  rest = ((gamma - clipped) * (1 / gamma)) * ((gamma + clipped) * (1 / gamma))
  loss = clipped * clipped * ((1 + rest * (1 + rest)) * (1 / 6.0_wp))
  slope = clipped * rest * rest
  curvature = rest * (5 * rest - 4)
end subroutine tukey
