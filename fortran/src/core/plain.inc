  ! Short cuts for the commonest work, for sweep.inc. Each gives the total between two offsets,
  ! and writes the gradient. Unless that total is finite, the tiles must go through sweep_tile.

  real(real64) function plain_total(loss, task, plan, start, finish) result(total)
    class(formula_type), intent(in) :: loss
    type(task_type), intent(in) :: task
    type(plan_type), intent(in) :: plan
    integer(int64), intent(in) :: start, finish
    real(wp), pointer, contiguous :: predicted(:), expected(:), gradient(:)
    real(real64) :: part
    integer(int64) :: at
    integer :: n, piece

    call c_f_pointer(task%predicted%address, predicted, [finish])
    call c_f_pointer(task%expected%address, expected, [finish])
    call c_f_pointer(task%gradient%address, gradient, [finish])
    associate (p_domain => plan%traits%predicted_domain, y_domain => plan%traits%expected_domain, &
               scale => real(plan%scale, wp))
      ! Domains are checked while a piece is still in the level 1 cache, but after the formula,
      ! whose arithmetic hides the wait for memory.
      piece = merge(2**14, 65536 / storage_size(scale), all([p_domain, y_domain] == any_real))
      total = 0
      do at = start + 1, finish, piece
        n = int(min(int(piece, int64), finish - at + 1))
        if (task%gradient%bytes == 0) then
          call loss%sum_block(n, predicted(at:), expected(at:), scale, part)
        else
          call loss%sum_block(n, predicted(at:), expected(at:), scale, part, gradient(at:))
        end if
        total = total + part
        if (.not. abs(total) <= huge(total)) return
        if (.not. surely_inside(n, predicted(at:), p_domain, .false.)) total = not_a_number
        if (.not. surely_inside(n, expected(at:), y_domain, .false.)) total = not_a_number
      end do
    end associate
  end function plain_total

  real(real64) function labelled_total(loss, task, plan, start, finish) result(running)
    class(formula_type), intent(in) :: loss
    type(task_type), intent(in) :: task
    type(plan_type), intent(in) :: plan
    integer(int64), intent(in) :: start, finish
    real(wp), pointer, contiguous :: predicted(:, :), gradient(:, :)
    real(wp) :: ones(tile_size)
    integer(int64) :: first
    integer :: classes(tile_size), batch, m

    call c_f_pointer(task%predicted%address, predicted, [plan%length, plan%lines])
    call c_f_pointer(task%gradient%address, gradient, [plan%length, plan%lines])
    ! Of a wide sample only one entry is visited again, so it need not stay in the level 1 cache.
    batch = plan%tile_lines
    if (.not. plan%traits%coupled .and. plan%length < 2**20) batch = max(batch, 16)
    ones(:batch) = 1
    running = 0
    do first = start / plan%length + 1, finish / plan%length, batch
      m = int(min(int(batch, int64), finish / plan%length - first + 1))
      call load_labels(task, first, m, classes)
      if (task%gradient%bytes == 0) then
        running = running + tile_total(plan%tile_length, predicted(:, first:))
      else
        running = running + tile_total(plan%tile_length, predicted(:, first:), gradient(:, first:))
      end if
      if (.not. abs(running) <= huge(running)) return
    end do

  contains

    real(real64) function tile_total(width, predicted, slope) result(part)
      integer, intent(in) :: width
      real(wp), intent(in) :: predicted(width * m)
      real(wp), intent(inout), optional :: slope(width * m)
      real(wp) :: picked(tile_size), slopes(tile_size)
      logical :: done

      part = not_a_number
      associate (scale => real(plan%scale, wp), domain => plan%traits%predicted_domain)
        if (minval(classes(:m)) == 0) return
        if (plan%traits%coupled) then
          if (.not. surely_inside(width * m, predicted, domain, .false.)) return
          call loss%evaluate_labels(width, m, predicted, classes, scale, done, picked, slope)
          if (done) part = total(m, picked)
        else
          if (.not. surely_inside(width * m, predicted, domain, .true., slope)) return
          call pick(width, m, classes, predicted, picked)
          call loss%sum_block(m, picked, ones, scale, part, slopes)
          if (present(slope)) call place(width, m, classes, slopes, slope)
        end if
      end associate
    end function tile_total

  end function labelled_total
