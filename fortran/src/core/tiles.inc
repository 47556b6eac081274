  ! Operations on one tile, for sweep.inc.

  subroutine aim(array, plan, tile, buffer, entries)
    !! Points at the tile itself where possible, and otherwise at the buffer.
    type(array_type), intent(in) :: array
    type(plan_type), intent(in) :: plan
    type(tile_type), intent(in) :: tile
    real(wp), intent(inout), target :: buffer(tile%length * tile%lines)
    real(wp), intent(out), pointer, contiguous :: entries(:)
    real(wp), pointer, contiguous :: whole(:)

    if (in_place(array, plan)) then
      call c_f_pointer(array%address, whole, [plan%length * plan%lines])
      associate (offset => tile%start + tile%line * plan%length)
        entries => whole(offset + 1:offset + size(buffer))
      end associate
    else
      entries => buffer
    end if
  end subroutine aim

  subroutine load(array, plan, tile, buffer, entries)
    type(array_type), intent(in) :: array
    type(plan_type), intent(in) :: plan
    type(tile_type), intent(in) :: tile
    real(wp), intent(inout), target :: buffer(tile%length, tile%lines)
    real(wp), intent(out), pointer, contiguous :: entries(:)
    real(wp), pointer, contiguous :: whole(:)

    call aim(array, plan, tile, buffer, entries)
    if (in_place(array, plan)) return
    if (array%step /= 1) then
      call c_f_pointer(array%address, whole, [array%step * (plan%length - 1) + 1])
      call gather(whole(tile%start * array%step + 1:), array%step, tile%length, 1, buffer)
    else
      call c_f_pointer(array%address, whole, [plan%lines * plan%length])
      call gather(whole(tile%start * plan%lines + tile%line + 1:), plan%lines, tile%length, &
                  tile%lines, buffer)
    end if
  end subroutine load

  pure subroutine gather(x, step, length, lines, buffer)
    !! An assignment from a pointer would go through a temporary.
    integer(int64), value :: step
    integer, value :: length, lines
    real(wp), intent(in) :: x((length - 1) * step + lines)
    real(wp), intent(out) :: buffer(length, lines)
    integer :: i

    if (lines == 1 .or. step < 64) then
      do i = 1, lines
        buffer(:, i) = x(i:i + (length - 1) * step:step)
      end do
    else
      do i = 1, length
        buffer(i, :) = x((i - 1) * step + 1:(i - 1) * step + lines)
      end do
    end if
  end subroutine gather

  subroutine store(array, plan, tile, entries)
    !! Finishes an output that `aim` sent to a buffer.
    type(array_type), intent(in) :: array
    type(plan_type), intent(in) :: plan
    type(tile_type), intent(in) :: tile
    real(wp), intent(in) :: entries(tile%length, tile%lines)
    real(wp), pointer, contiguous :: whole(:, :)
    integer :: i

    if (in_place(array, plan)) return
    call c_f_pointer(array%address, whole, [plan%lines, plan%length])
    do i = 1, tile%length
      whole(tile%line + 1:tile%line + tile%lines, tile%start + i) = entries(i, :)
    end do
  end subroutine store

  subroutine store_sample_sums(task, tile, width, value)
    type(task_type), intent(in) :: task
    type(tile_type), intent(in) :: tile
    integer, intent(in) :: width
    real(wp), intent(in) :: value(width, tile%samples)
    real(wp), pointer, contiguous :: values(:)
    integer :: s

    call c_f_pointer(task%values%address, values, [task%samples])
    associate (own => values(tile%first_sample:tile%first_sample + tile%samples - 1))
      if (width == 1) then
        own = value(1, :)
      else
        do s = 1, tile%samples
          own(s) = real(total(width, value(:, s)), wp)
        end do
      end if
    end associate
  end subroutine store_sample_sums

  pure real(real64) function total(n, x)
    !! A sum in real64. Quarters are first added in working precision, which is faster; they are
    !! scaled by a power of two so that this cannot overflow.
    integer, intent(in) :: n
    real(wp), intent(in) :: x(n)
    integer :: i, q

    q = n / 64 * 16
    total = 0
    if (q > 0) then
      !$omp simd reduction(+:total)
      do i = 1, q
        total = total + ((x(i) / 4 + x(i + q) / 4) + (x(i + 2 * q) / 4 + x(i + 3 * q) / 4))
      end do
      total = 4 * total
    end if
    !$omp simd reduction(+:total)
    do i = 4 * q + 1, n
      total = total + x(i)
    end do
  end function total

  pure subroutine weigh(length, lines, along_line, factors, x)
    !! Multiplies each sample by its factor. A factor of zero gives zero, even from NaN.
    integer, intent(in) :: length, lines
    logical, intent(in) :: along_line  !! Whether samples run along a line
    real(real64), intent(in) :: factors(tile_size)
    real(wp), intent(inout) :: x(length, lines)
    integer :: i

    if (along_line) then
      do i = 1, lines
        x(:, i) = times(factors(:length), x(:, i))
      end do
    else if (length == 1) then
      x(1, :) = times(factors(:lines), x(1, :))
    else
      do i = 1, lines
        x(:, i) = times(factors(i), x(:, i))
      end do
    end if
  end subroutine weigh

  elemental real(wp) function times(factor, x)
    real(real64), intent(in) :: factor
    real(wp), intent(in) :: x

    times = real(merge(factor * x, 0.0_real64, factor /= 0), wp)
  end function times

  pure subroutine pick(width, samples, classes, x, picked)
    !! Each sample's entry at its class. A vector gather or scatter would be slower.
    integer, intent(in) :: width, samples, classes(samples)
    real(wp), intent(in) :: x(width, samples)
    real(wp), intent(out) :: picked(samples)
    integer(int64) :: s

    !GCC$ novector
    !GCC$ unroll 4
    do s = 1, samples
      picked(s) = x(classes(s), s)
    end do
  end subroutine pick

  pure subroutine place(width, samples, classes, entries, x)
    !! The reverse of `pick`.
    integer, intent(in) :: width, samples, classes(samples)
    real(wp), intent(in) :: entries(samples)
    real(wp), intent(inout) :: x(width, samples)
    integer(int64) :: s

    !GCC$ novector
    !GCC$ unroll 4
    do s = 1, samples
      x(classes(s), s) = entries(s)
    end do
  end subroutine place

  logical function surely_inside(n, x, domain, refuse_nan, zeros)
    !! A quick test by sign bits. It may also fail for what `outside` allows, such as NaN or -0.
    integer, intent(in) :: n, domain
    real(wp), intent(in) :: x(n)
    logical, intent(in) :: refuse_nan  !! Even where any real will do
    real(wp), intent(out), optional :: zeros(n)  !! With `refuse_nan`, cleared in the same loop
    integer, parameter :: ip = merge(int32, int64, wp == real32)
    integer(ip) :: signs, highest
    real(wp) :: lowest, zero
    integer :: i, half

    signs = 0
    half = min(n, (n + 31) / 32 * 16)
    if (domain == zero_or_one) then
      do i = 1, n
        signs = ior(signs, transfer(x(i) * x(i) - x(i), signs))
      end do
      if (signs /= 0) signs = -1
      if (present(zeros)) zeros = 0
    else if (domain /= any_real .or. refuse_nan) then
      lowest = merge(tiny(x), 0.0_wp, domain == positive)
      highest = transfer(merge(1.0_wp, huge(x), domain == unit_interval), highest)
      if (present(zeros)) then
        zero = x(1) - x(1)  ! A plain 0 would be split off, as a call of memset
        do i = 1, n
          signs = ior(signs, doubt(x(i)))
          zeros(i) = zero
        end do
      else
        ! Two halves at once, which may overlap, so that fewer steps wait for the last.
        do i = 1, half
          signs = ior(signs, ior(doubt(x(i)), doubt(x(i + n - half))))
        end do
      end if
    end if
    surely_inside = signs >= 0

  contains

    pure integer(ip) function doubt(entry)
      real(wp), intent(in) :: entry

      doubt = highest - iand(transfer(entry, doubt), huge(doubt))
      if (domain /= any_real) doubt = ior(doubt, transfer(entry - lowest, doubt))
    end function doubt

  end function surely_inside

  pure logical function outside(x, domain)
    real(wp), intent(in) :: x
    integer, intent(in) :: domain

    select case (domain)
    case (unit_interval)
      outside = x < 0 .or. x > 1
    case (non_negative)
      outside = x < 0
    case (positive)
      outside = x <= 0
    case (zero_or_one)
      outside = x /= 0 .and. x /= 1 .and. x == x
    case default
      outside = .false.
    end select
  end function outside
