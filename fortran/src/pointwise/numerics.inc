! Small functions for formulas. They use merge, which keeps a NaN that min and max may drop.

elemental real(wp) function clip(x, bound)
  real(wp), intent(in) :: x, bound

  clip = merge(bound, x, x > bound)
  clip = merge(-bound, clip, clip < -bound)
end function clip

elemental real(wp) function at_least(x, bound)
  real(wp), intent(in) :: x, bound

  at_least = merge(bound, x, x < bound)
end function at_least

elemental real(wp) function narrow(parameter)
  !! A positive parameter in working precision, kept from becoming zero or infinite.
  real(real64), intent(in) :: parameter

  narrow = real(min(max(parameter, real(tiny(narrow), real64)), real(huge(narrow), real64)), wp)
end function narrow

elemental real(wp) function zero_wins(factor, x)
  !! factor * x, where zero times infinity is zero.
  real(wp), intent(in) :: factor, x

  zero_wins = factor * merge(clip(x, huge(x)), x, factor == 0)
end function zero_wins

elemental real(wp) function log1p(x)
  !! ln(1 + x): the second term restores what rounding 1 + x lost.
  real(wp), intent(in) :: x

  associate (rounded => 1 + x)
    log1p = log(rounded) + (x - (rounded - 1)) * (1 / rounded)
  end associate
end function log1p

elemental real(wp) function exp_excess(x)
  !! (exp(x) - 1 - x) / x**2 by its series, which is exact to rounding for abs(x) < 1/2.
  real(wp), intent(in) :: x
  integer, parameter :: terms = merge(7, 14, wp == real32)
  integer :: k
  real(wp), parameter :: series(terms) = [(real(1 / gamma(k + 2.0_real64), wp), k=1, terms)]

  exp_excess = series(terms)
  do k = terms - 1, 1, -1
    exp_excess = exp_excess * x + series(k)
  end do
end function exp_excess
