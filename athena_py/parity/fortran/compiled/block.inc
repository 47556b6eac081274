    real(c_double), intent(in) :: parameters(*)
    integer(c_int), intent(in) :: n
    real(wp), intent(in) :: predicted(n), expected(n), scale
    real(wp), intent(out) :: value(n)
    real(wp), intent(out), optional :: slope(n), curvature(n)
    type(user_type) :: loss
    real(real64) :: first, second
    integer :: i

    call set_parameters(loss, parameters)
    ! One loop for each set of outputs, so that the compiler drops the work that is not wanted.
    if (present(curvature)) then
      do i = 1, n
        call formula(predicted(i), expected(i), value(i), first, second)
        slope(i) = real(scale * first, wp)
        curvature(i) = real(scale * second, wp)
      end do
    else if (present(slope)) then
      do i = 1, n
        call formula(predicted(i), expected(i), value(i), first, second)
        slope(i) = real(scale * first, wp)
      end do
    else
      do i = 1, n
        call formula(predicted(i), expected(i), value(i), first, second)
      end do
    end if

  contains

    subroutine formula(p, y, term, first, second)
      !! Inlined for one element, `evaluate` is a scalar formula, whatever its style.
      real(wp), intent(in) :: p, y
      real(wp), intent(out) :: term
      real(real64), intent(out) :: first, second
      real(real64), dimension(1) :: ps, ys, terms, firsts, seconds

      ps = p
      ys = y
      call loss%evaluate(ps, ys, terms, firsts, seconds)
      term = real(terms(1), wp)
      first = firsts(1)
      second = seconds(1)
    end subroutine formula
