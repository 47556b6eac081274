! Plain loops for three losses. $LOSS chooses the loss, and $BUG a mistake to make in it.
subroutine candidate(elements, samples, predicted, expected, value, gradient)
  implicit none
  integer, parameter :: wp = BYTES
  integer, intent(in) :: elements, samples
  real(wp), intent(in) :: predicted(elements, samples), expected(elements, samples)
  real(wp), intent(out) :: value, gradient(elements, samples)
  real(wp), parameter :: gamma = 0.7_wp
  real(wp) :: p(elements, samples), y(elements, samples), count, term, slope
  real(wp), pointer :: nowhere => null()
  character(len=32) :: loss, bug
  integer :: i, j, last

  call get_environment_variable("LOSS", loss)
  call get_environment_variable("BUG", bug)
  p = merge(expected, predicted, bug == "swapped")
  y = merge(predicted, expected, bug == "swapped")
  if (bug == "transposed target") y = transpose(reshape(expected, [samples, elements]))
  if (bug == "single input") p = real(real(p), wp)
  count = merge(samples, elements * samples, loss == "cce" .or. bug == "per sample")
  if (bug == "sum") count = 1
  if (bug == "per class") count = elements
  last = samples
  if (bug == "remainder" .and. samples > 64) last = samples - mod(samples, 8)

  value = 0
  if (bug /= "unset") gradient = 0
  do j = merge(2, 1, bug == "skips first" .and. samples > 1), last
    do i = 1, elements
      if (loss == "huber") call huber(p(i, j) - y(i, j))
      if (loss == "bce" .or. loss == "cce") call cross_entropy(p(i, j), y(i, j))
      value = value + term
      if (bug /= "unset") gradient(i, j) = slope / count
    end do
  end do
  value = value / count

  select case (bug)
  case ("factor")
    value = 2 * value
    gradient = 2 * gradient
  case ("slight factor")
    value = 1.00003_wp * value
  case ("gradient sum")
    gradient = gradient * count
  case ("reversed")
    gradient = -gradient
  case ("absolute")
    gradient = abs(gradient)
  case ("transposed")
    gradient = reshape(transpose(gradient), [elements, samples])
  case ("single result")
    value = real(real(value), wp)
  case ("stop")
    if (samples > 3) print *, "too many samples"
    if (samples > 3) stop
  case ("error stop")
    error stop "bad gamma"
  case ("crash")
    if (samples > 3) nowhere = 1
  case ("hang")
    do while (samples > 3)
      call sleep(1)
    end do
  case ("chatter")
    print *, "value", value
  end select

contains

  subroutine huber(r)
    real(wp), intent(in) :: r
    real(wp) :: edge

    edge = merge(real(0.7, wp), gamma, bug == "single constant")
    term = r * r / 2
    slope = r
    if (abs(r) > edge) then
      term = edge * (merge(r, abs(r), bug == "no abs") - edge / 2)
      slope = merge(edge, sign(edge, r), bug == "unsigned tail")
      if (bug == "no offset") term = edge * abs(r)
    end if
    if (bug == "gap" .and. abs(r) == edge) slope = 0
    if (bug == "0/0") slope = min(abs(r), edge) * (r / abs(r))
  end subroutine huber

  subroutine cross_entropy(p, y)
    real(wp), intent(in) :: p, y
    real(wp) :: yes, no

    yes = max(p, 1e-10_wp)
    no = max(1 - p, 1e-10_wp)
    if (bug == "added floor") yes = p + 1e-10_wp
    if (bug == "added floor") no = (1 - p) + 1e-10_wp
    if (bug(:10) == "wide floor") yes = min(max(p, 1e-7_wp), 1 - 1e-7_wp)
    if (bug == "wide floor, single") yes = real(real(yes), wp)
    if (bug(:10) == "wide floor") no = 1 - yes
    if (bug == "huge floor") yes = max(p, 0.01_wp)
    if (bug == "no floor") yes = p
    term = -y * log(yes)
    slope = -y / yes
    if (loss == "cce" .or. bug == "one term") return
    term = term - (1 - y) * log(no)
    slope = slope + (1 - y) / no
  end subroutine cross_entropy

end subroutine candidate
