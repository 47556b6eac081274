  !! The loop that every pointwise loss shares: tiles, threads, domains, weights and reduction.
  use, intrinsic :: iso_c_binding, only: c_f_pointer
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use athena_py__formula, only: any_real, formula_type, non_negative, not_a_number, positive, &
    unit_interval, zero_or_one
  use athena_py__pace, only: clock
  use athena_py__status, only: stat_bad_expected, stat_bad_predicted, stat_no_memory, stat_ok
  use athena_py__task, only: array_type, first_entry, in_place, load_factors, load_labels, &
    make_plan, max_groups, outcome_type, plan_type, task_type, tile_at, tile_size, tile_type
  implicit none (type, external)
  private
  public :: sweep

  integer, parameter :: buffers = 5  ! predicted, expected, value, slope and curvature

contains

  subroutine sweep(loss, task, outcome)
    class(formula_type), intent(in) :: loss
    type(task_type), intent(in) :: task
    type(outcome_type), intent(out) :: outcome
    type(plan_type) :: plan

    call make_plan(loss, task, plan, outcome)
    if (outcome%stat /= stat_ok) return
    if (plan%threaded) then
      call sweep_on_threads(loss, task, plan, outcome)
    else
      call sweep_tiles(loss, task, plan, 0_int64, plan%tiles - 1, outcome)
    end if
    ! Weights were divided already, so that large ones cannot overflow a mean.
    if (task%weights%bytes == 0) outcome%total = outcome%total / plan%divisor
    outcome%total = real(outcome%total, wp)
  end subroutine sweep

  subroutine sweep_on_threads(loss, task, plan, outcome)
    class(formula_type), intent(in) :: loss
    type(task_type), intent(in) :: task
    type(plan_type), intent(in) :: plan
    type(outcome_type), intent(out) :: outcome
    type(outcome_type), allocatable :: parts(:)
    real(real64) :: elements, start, work
    integer(int64) :: groups, g
    logical :: use_threads

    groups = min(plan%tiles, int(max_groups, int64))
    allocate(parts(groups))
    elements = real(plan%length * plan%lines, real64)
    use_threads = .true.
    if (associated(task%pace)) call task%pace%choose(elements, use_threads)
    start = clock()
    work = 0
    !$omp parallel if (use_threads) reduction(+:work)
    work = -clock()
    !$omp do schedule(static)
    do g = 1, groups
      call sweep_tiles(loss, task, plan, (g - 1) * plan%tiles / groups, &
                       g * plan%tiles / groups - 1, parts(g))
    end do
    !$omp end do nowait
    work = work + clock()
    !$omp end parallel
    if (use_threads .and. associated(task%pace)) then
      call task%pace%record(elements, clock() - start, work)
    end if
    g = findloc(parts%stat /= stat_ok, .true., dim=1)
    if (g > 0) outcome = parts(g)
    outcome%total = sum(parts%total)
  end subroutine sweep_on_threads

  subroutine sweep_tiles(loss, task, plan, first, last, outcome)
    class(formula_type), intent(in) :: loss
    type(task_type), intent(in) :: task
    type(plan_type), intent(in) :: plan
    integer(int64), intent(in) :: first, last
    type(outcome_type), intent(out) :: outcome
    real(wp), target :: stack(tile_size, buffers)
    real(wp), allocatable, target :: heap(:, :)
    real(wp), pointer, contiguous :: scratch(:, :)
    type(outcome_type) :: own  ! Not `outcome`, which shares a cache line with other threads'
    integer(int64) :: number
    integer :: failed

    if (plan%plain) then
      associate (start => first_entry(plan, first), finish => first_entry(plan, last + 1))
        if (task%labels%bytes == 0) then
          outcome%total = plain_total(loss, task, plan, start, finish)
        else
          outcome%total = labelled_total(loss, task, plan, start, finish)
        end if
      end associate
      if (abs(outcome%total) <= huge(1.0_real64)) return
    end if
    scratch => stack
    if (plan%tile_length > tile_size) then
      allocate(heap(plan%tile_length, buffers), stat=failed)
      if (failed /= 0) then
        outcome%stat = stat_no_memory
        return
      end if
      scratch => heap
    end if
    do number = first, last
      call sweep_tile(loss, task, plan, tile_at(plan, number), size(scratch, 1), scratch, own)
      if (own%stat /= stat_ok) exit
    end do
    outcome = own
  end subroutine sweep_tiles

  subroutine sweep_tile(loss, task, plan, tile, room, scratch, outcome)
    class(formula_type), intent(in) :: loss
    type(task_type), intent(in) :: task
    type(plan_type), intent(in) :: plan
    type(tile_type), intent(in) :: tile
    integer, intent(in) :: room
    real(wp), intent(out), target :: scratch(room, buffers)
    type(outcome_type), intent(inout) :: outcome
    real(wp), pointer, contiguous :: predicted(:), expected(:), value(:), slope(:), curvature(:)
    real(real64) :: factors(tile_size)
    integer :: classes(tile_size), n, value_length
    real(wp) :: scale
    logical :: weighted, labelled, clean, picked, done

    n = tile%length * tile%lines
    weighted = task%weights%bytes /= 0
    labelled = task%labels%bytes /= 0
    scale = 1
    if (weighted) then
      call load_factors(task, tile%first_sample, tile%samples, plan%scale, factors)
    else
      scale = real(plan%scale, wp)
    end if

    call load(task%predicted, plan, tile, scratch(:n, 1), predicted)
    ! Only the labelled classes need the formula, unless a NaN elsewhere must reach the result.
    picked = labelled .and. .not. plan%traits%coupled
    clean = surely_inside(n, predicted, plan%traits%predicted_domain, refuse_nan=picked)
    if (labelled) then
      call load_labels(task, tile%first_sample, tile%samples, classes)
      clean = clean .and. minval(classes(:tile%samples)) > 0
      expected => scratch(:n, 2)
    else
      call load(task%expected, plan, tile, scratch(:n, 2), expected)
      clean = clean .and. surely_inside(n, expected, plan%traits%expected_domain, .false.)
    end if
    if (.not. clean) call find_bad_input()
    if (outcome%stat /= stat_ok) return

    value => scratch(:n, 3)
    nullify(slope, curvature)
    if (task%values%bytes /= 0 .and. .not. plan%traits%per_sample) then
      call aim(task%values, plan, tile, scratch(:n, 3), value)
    end if
    if (task%hessian%bytes /= 0) then
      call aim(task%hessian, plan, tile, scratch(:n, 5), curvature)
      slope => scratch(:n, 4)
    end if
    if (task%gradient%bytes /= 0) call aim(task%gradient, plan, tile, scratch(:n, 4), slope)

    done = picked .and. clean
    if (done) then
      call evaluate_picked(loss, tile%length, tile%lines, predicted, classes, scale, value, slope, &
                           curvature)
    else if (labelled .and. clean .and. .not. associated(curvature)) then
      call loss%evaluate_labels(tile%length, tile%lines, predicted, classes, scale, done, value, &
                                slope)
    end if
    value_length = merge(1, tile%length, done)
    if (.not. done) then
      if (labelled) then
        ! A sample whose label is no class has weight zero, so any target will do for it.
        expected = 0
        value(:tile%lines) = 1
        classes(:tile%lines) = max(1, classes(:tile%lines))
        call place(tile%length, tile%lines, classes, value, expected)
      end if
      call loss%evaluate_block(n, tile%length, predicted, expected, scale, value, slope, curvature)
    end if

    if (weighted) then
      call weigh(value_length, tile%lines, plan%transposed, factors, value)
      if (associated(slope)) call weigh(tile%length, tile%lines, plan%transposed, factors, slope)
      if (associated(curvature)) then
        call weigh(tile%length, tile%lines, plan%transposed, factors, curvature)
      end if
    end if

    if (task%values%bytes == 0) then
      outcome%total = outcome%total + total(value_length * tile%lines, value)
    else if (plan%traits%per_sample) then
      call store_sample_sums(task, tile, value_length, value)
    else
      call store(task%values, plan, tile, value)
    end if
    if (task%gradient%bytes /= 0) call store(task%gradient, plan, tile, slope)
    if (task%hessian%bytes /= 0) call store(task%hessian, plan, tile, curvature)

  contains

    subroutine find_bad_input()
      !! There may be none: NaN is allowed, and so is anything in a sample of weight zero.
      integer :: i, line, sample, stat

      do line = 1, tile%lines
        do i = 1, tile%length
          sample = merge(i, line, plan%transposed)
          if (weighted) then
            if (factors(sample) == 0) cycle
          end if
          stat = stat_ok
          associate (at => i + (line - 1) * tile%length)
            if (labelled) then
              if (classes(sample) == 0) stat = stat_bad_expected
            else if (outside(expected(at), plan%traits%expected_domain)) then
              stat = stat_bad_expected
            end if
            if (outside(predicted(at), plan%traits%predicted_domain)) stat = stat_bad_predicted
          end associate
          if (stat /= stat_ok) then
            outcome = outcome_type(stat=stat, sample=tile%first_sample + sample - 1, &
                                   element=merge(tile%line + line, tile%start + i, plan%transposed))
            return
          end if
        end do
      end do
    end subroutine find_bad_input

  end subroutine sweep_tile

  subroutine evaluate_picked(loss, width, samples, predicted, classes, scale, value, slope, &
                             curvature)
    !! Evaluates each sample at its label alone.
    class(formula_type), intent(in) :: loss
    integer, intent(in) :: width, samples, classes(samples)
    real(wp), intent(in) :: predicted(width, samples), scale
    real(wp), intent(out) :: value(samples)
    real(wp), intent(out), optional :: slope(width * samples), curvature(width * samples)
    real(wp), dimension(tile_size) :: p, y, slopes, curvatures

    call pick(width, samples, classes, predicted, p)
    y(:samples) = 1
    if (present(curvature)) then
      call loss%evaluate_block(samples, 1, p, y, scale, value, slopes, curvatures)
      curvature = 0
      call place(width, samples, classes, curvatures, curvature)
    else
      call loss%evaluate_block(samples, 1, p, y, scale, value, slopes)
    end if
    if (.not. present(slope)) return
    slope = 0
    call place(width, samples, classes, slopes, slope)
  end subroutine evaluate_picked

#include "plain.inc"

#include "tiles.inc"
