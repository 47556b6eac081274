  ! Operations on one tile, for sweep.inc.

  pure logical function in_place(array, plan)
    !! Whether a tile of this array is contiguous, and in the order of the walk.
    type(array_type), intent(in) :: array
    type(plan_type), intent(in) :: plan

    in_place = (array%transposed .eqv. plan%transposed) .or. min(plan%length, plan%lines) == 1
  end function in_place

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
    real(wp), pointer, contiguous :: whole(:, :)
    integer :: i, line

    call aim(array, plan, tile, buffer, entries)
    if (in_place(array, plan)) return
    call c_f_pointer(array%address, whole, [plan%lines, plan%length])
    do i = 1, tile%length
      do line = 1, tile%lines
        buffer(i, line) = whole(tile%line + line, tile%start + i)
      end do
    end do
  end subroutine load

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
    do s = 1, tile%samples
      values(tile%first_sample + s - 1) = real(total(width, value(:, s)), wp)
    end do
  end subroutine store_sample_sums

  pure real(real64) function total(n, x)
    !! A sum in real64, in independent lanes so that it vectorises with a fixed order.
    integer, intent(in) :: n
    real(wp), intent(in) :: x(n)
    real(real64) :: lanes(32), eight(8)
    integer :: i, j

    total = 0
    i = 0
    if (n >= 32) then
      lanes = 0
      do i = 0, n - 32, 32
        lanes = lanes + x(i + 1:i + 32)
      end do
      eight = (lanes(1:8) + lanes(9:16)) + (lanes(17:24) + lanes(25:32))
      do j = i, n - 8, 8
        eight = eight + x(j + 1:j + 8)
      end do
      i = j
      total = sum(eight(1:4) + eight(5:8))
    end if
    do j = i + 1, n
      total = total + x(j)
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

  pure subroutine one_hot(width, samples, classes, x, heights)
    !! Zeros, but for each sample's height (by default 1) at its class.
    integer, intent(in) :: width, samples, classes(samples)
    real(wp), intent(out) :: x(width, samples)
    real(wp), intent(in), optional :: heights(samples)
    integer :: s

    x = 0
    do s = 1, samples
      if (classes(s) == 0) cycle
      x(classes(s), s) = 1
      if (present(heights)) x(classes(s), s) = heights(s)
    end do
  end subroutine one_hot

  pure logical function all_inside(n, x, domain)
    !! False for NaN too, unless any real will do.
    integer, intent(in) :: n, domain
    real(wp), intent(in) :: x(n)

    select case (domain)
    case (unit_interval)
      all_inside = count(x >= 0 .and. x <= 1) == n
    case (non_negative)
      all_inside = count(x >= 0) == n
    case (positive)
      all_inside = count(x > 0) == n
    case (zero_or_one)
      all_inside = count(x == 0 .or. x == 1) == n
    case default
      all_inside = .true.
    end select
  end function all_inside

  pure logical function outside(x, domain)
    real(wp), intent(in) :: x
    integer, intent(in) :: domain

    outside = x == x .and. .not. all_inside(1, [x], domain)
  end function outside

  pure logical function any_nan(n, x)
    integer, intent(in) :: n
    real(wp), intent(in) :: x(n)

    any_nan = count(x /= x) > 0
  end function any_nan
