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

  zero_wins = factor * merge(0.0_wp, x, merge(abs(x), 0.0_wp, factor == 0) > huge(x))
end function zero_wins

! The logarithm and exponential are spelled out, not called: inlined, they vectorise on every
! processor, spill no registers, and yield log1p and expm1 at no cost. Both err by a few ulps.

pure real(wp) function cubic(c, x)
  !! c(1) + c(2) x + ..., in halves that do not wait for each other.
  real(wp), intent(in) :: c(4), x

  cubic = (c(1) + c(2) * x) + (c(3) + c(4) * x) * x**2
end function cubic

elemental real(wp) function ln_near(x, x_minus_1)
  !! ln x, for x of at least tiny(x). Near 1 it uses x_minus_1, which may hold more digits than x.
  real(wp), intent(in) :: x, x_minus_1
  integer, parameter :: ip = merge(int32, int64, wp == real32), point = digits(x) - 1
  integer(ip), parameter :: one = transfer(1.0_wp, 0_ip), root_half = transfer(sqrt(0.5_wp), 0_ip)
  real(wp), parameter :: whole = 2.0_wp**point  ! Its last bit is worth 1
  integer :: j
  real(wp), parameter :: c(*) = [(2 / (2 * j + 1.0_wp), j=1, 9)]
  integer(ip) :: bits
  real(wp) :: k, f, s, z, series

  ! x = 2**k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2); then ln(1 + f) = 2 atanh(s).
  bits = transfer(x, bits) + (one - root_half)
  k = transfer(ior(shiftr(bits, point), transfer(whole, bits)), k) - (whole + (maxexponent(x) - 1))
  f = merge(x_minus_1, transfer(iand(bits, maskr(point, ip)) + root_half, f) - 1, k == 0)
  s = f / (2 + f)
  z = s * s
  series = cubic(c(1:4), z)
  if (wp == real64) series = series + (cubic(c(5:8), z) + c(9) * z**4) * z**4
  ln_near = merge(k * log(2.0_wp) + f, x, x <= huge(x)) - s * (f - z * series)
end function ln_near

elemental real(wp) function ln(x)
  real(wp), intent(in) :: x

  ln = ln_near(x, x - 1)
end function ln

elemental real(wp) function log1p(x)
  real(wp), intent(in) :: x

  log1p = ln_near(1 + x, x)
end function log1p

elemental real(wp) function ln_or_0(x)
  !! ln x for any positive x, however small, and otherwise 0.
  real(wp), intent(in) :: x
  real(wp), parameter :: lift = 2.0_wp**digits(x)

  associate (kept => merge(1.0_wp, x, x <= 0))
    ln_or_0 = ln(kept * merge(lift, 1.0_wp, kept < tiny(x))) &
              - merge(log(lift), 0.0_wp, kept < tiny(x))
  end associate
end function ln_or_0

elemental subroutine split_exp(x, power, r, tail)
  !! exp(x) = 2**power * (1 + r + tail), where abs(r) <= ln(2) / 2 and tail is about r**2 / 2.
  real(wp), intent(in) :: x
  real(wp), intent(out) :: power, r, tail
  real(wp), parameter :: rounder = 1.5_wp * 2.0_wp**(digits(x) - 1)
  ! ln 2 as a short number, whose multiples are exact, and what that leaves.
  real(wp), parameter :: ln2_high = 2839 / 4096.0_wp, ln2_low = 3.19461849453094172321e-5_wp
  integer :: j
  real(wp), parameter :: c(*) = [(1 / gamma(j + 2.0_wp), j=1, 12)]

  power = (x * (1 / log(2.0_wp)) + rounder) - rounder
  r = (x - power * ln2_high) - power * ln2_low
  tail = c(5) + c(6) * r
  if (wp == real64) tail = cubic(c(5:8), r) + cubic(c(9:12), r) * r**4
  tail = r**2 * (cubic(c(1:4), r) + tail * r**4)
end subroutine split_exp

elemental real(wp) function two_to(power)
  !! For the nearest whole power, which must give a normal number, or zero just below those.
  real(wp), intent(in) :: power
  integer, parameter :: ip = merge(int32, int64, wp == real32), point = digits(power) - 1
  real(wp), parameter :: biased = 2.0_wp**point + (maxexponent(power) - 1)

  two_to = transfer(shiftl(transfer(power + biased, 0_ip), point), power)
end function two_to

elemental real(wp) function near_exp(x)
  !! exp(x), where that neither overflows nor is far below tiny(x).
  real(wp), intent(in) :: x
  real(wp) :: power, r, tail

  call split_exp(x, power, r, tail)
  near_exp = two_to(power) * (1 + (r + tail))
end function near_exp

elemental real(wp) function near_expm1(x)
  !! exp(x) - 1, in the range of near_exp.
  real(wp), intent(in) :: x
  real(wp) :: power, r, tail

  call split_exp(x, power, r, tail)
  near_expm1 = two_to(power) * (r + tail) + (two_to(power) - 1)
end function near_expm1

elemental real(wp) function decay(x)
  !! exp(x) for x <= 0. Results below tiny(x) may be flushed to zero.
  real(wp), intent(in) :: x

  decay = near_exp(at_least(x, (1 - maxexponent(x)) * log(2.0_wp)))
end function decay

pure subroutine decay_all(n, x)
  !! In one long loop, whatever the shape of the caller's array.
  integer, intent(in) :: n
  real(wp), intent(inout) :: x(n)

  x = decay(x)
end subroutine decay_all

elemental subroutine scaled_exp(factor, x, grown, gain, excess, moderate)
  !! factor times exp(x), exp(x) - 1 and exp(x) - 1 - x, free of cancellation and early overflow.
  real(wp), intent(in) :: factor, x
  real(wp), intent(out) :: grown, gain, excess
  logical, intent(in), optional :: moderate  !! x is in the range of near_exp, and needs no guards
  real(wp), parameter :: widest = 2 * (maxexponent(x) - 3) * log(2.0_wp)
  real(wp), parameter :: rounder = 1.5_wp * 2.0_wp**(digits(x) - 1)
  real(wp) :: power, r, tail, half
  logical :: guarded

  guarded = .true.
  if (present(moderate)) guarded = .not. moderate
  call split_exp(merge(clip(x, widest), x, guarded), power, r, tail)
  half = merge((0.5_wp * power + rounder) - rounder, power, guarded)
  grown = (factor * two_to(half)) * (1 + (r + tail))
  if (guarded) grown = grown * two_to(power - half)
  gain = merge(factor * (r + tail), grown - factor, power == 0)
  excess = gain - factor * x
  if (guarded) excess = merge(grown, excess, abs(grown) > huge(x))
  excess = merge(factor * tail, excess, power == 0)
end subroutine scaled_exp

elemental real(wp) function grow(x)
  !! exp(x).
  real(wp), intent(in) :: x
  real(wp) :: gain, excess

  call scaled_exp(1.0_wp, x, grow, gain, excess)
end function grow
