module athena_py__task
  !! One call of a loss on whole arrays, and its division into tiles, in terms free of precision.
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use athena_py__formula, only: formula_type, traits_type
  use athena_py__pace, only: pace_type
  use athena_py__status, only: stat_bad_parameter, stat_bad_reduction, stat_bad_shape, &
    stat_bad_weight, stat_bad_weight_sum, stat_ok
  implicit none (type, external)
  private
  public :: array_type, task_type, outcome_type, plan_type, tile_type
  public :: make_plan, tile_at, first_entry, in_place, load_factors, load_labels

  integer, parameter, public :: reduce_mean = 1, reduce_sum = 2, reduce_none = 3
  !> The most elements in a tile, unless one sample has more: few enough for the level 1 cache.
  integer, parameter, public :: tile_size = 2048
  !> Tiles are summed in at most this many groups. Their bounds depend on the shape alone, and so
  !> the result has the same bits for any number of threads.
  integer, parameter, public :: max_groups = 256
  !> Elements below which starting threads costs more than it saves.
  integer(int64), parameter :: min_threaded = 32768, min_threaded_if_costly = 8192

  type :: array_type
    type(c_ptr) :: address = c_null_ptr
    integer :: bytes = 0  !! Of one entry; 0 where the array is absent
    logical :: transposed = .false.  !! Stored as (samples, elements)
    integer(int64) :: step = 1  !! Between the entries of an input that is a vector
  end type array_type

  type :: task_type
    integer(int64) :: elements = 1, samples = 1
    integer :: reduction = reduce_mean
    integer :: first_label = 1
    type(array_type) :: predicted, expected, labels, weights  !! `labels` replaces `expected`
    type(array_type) :: values, gradient, hessian  !! `values` is for reduce_none
    type(pace_type), pointer :: pace => null()  !! Without it, a large task always takes threads
  end type task_type

  type :: outcome_type
    real(real64) :: total = 0
    integer :: stat = stat_ok
    integer(int64) :: element = 0, sample = 0  !! Where the bad input is, from 1
  end type outcome_type

  type :: plan_type
    !! The arrays are walked as `lines` lines of `length` adjacent entries.
    type(traits_type) :: traits
    logical :: transposed  !! A line runs along the samples
    integer(int64) :: length, lines
    integer :: tile_length, tile_lines
    integer(int64) :: tiles_in_line, tiles
    logical :: threaded
    logical :: plain  !! Only a total and a gradient, unweighted, of arrays that are all in place
    real(real64) :: divisor, scale  !! Of a mean, or else 1; and its inverse
  end type plan_type

  type :: tile_type
    !! Whole lines, or a part of one.
    integer(int64) :: start, line  !! Offsets from 0
    integer :: length, lines
    integer(int64) :: first_sample  !! From 1
    integer :: samples
  end type tile_type

contains

  subroutine make_plan(loss, task, plan, outcome)
    class(formula_type), intent(in) :: loss
    type(task_type), intent(in) :: task
    type(plan_type), intent(out) :: plan
    type(outcome_type), intent(out) :: outcome
    integer :: room
    logical :: costly

    plan%traits = loss%traits()
    room = merge(tile_size, tile_size / 2, task%predicted%bytes == 4 .or. plan%traits%per_sample)
    associate (per_sample => plan%traits%per_sample)
      if (min(task%elements, task%samples) < 1) outcome%stat = stat_bad_shape
      if (per_sample .and. task%elements > huge(1)) outcome%stat = stat_bad_shape
      if (task%labels%bytes /= 0 .and. .not. per_sample) outcome%stat = stat_bad_shape
      if (task%reduction < reduce_mean) outcome%stat = stat_bad_reduction
      if (.not. (plan%traits%valid .and. loss%epsilon > 0 .and. loss%epsilon < 1)) then
        outcome%stat = stat_bad_parameter
      end if
      if (outcome%stat /= stat_ok) return

      plan%transposed = (task%predicted%transposed .or. task%elements == 1) .and. .not. per_sample
      plan%length = merge(task%samples, task%elements, plan%transposed)
      plan%lines = merge(task%elements, task%samples, plan%transposed)
      if (plan%length * plan%lines <= room) then
        plan%tile_length = int(plan%length)
        plan%tile_lines = int(plan%lines)
        plan%tiles_in_line = 1
        plan%tiles = 1
      else
        plan%tile_length = int(plan%length)
        if (plan%length > room .and. .not. per_sample) plan%tile_length = part_of(plan%length, room)
        plan%tile_lines = 1
        if (plan%tile_length == plan%length) then
          plan%tile_lines = part_of(plan%lines, max(1, room / plan%tile_length))
        end if
        plan%tiles_in_line = (plan%length - 1) / plan%tile_length + 1
        plan%tiles = plan%tiles_in_line * ((plan%lines - 1) / plan%tile_lines + 1)
      end if

      costly = plan%traits%costly .and. (task%labels%bytes == 0 .or. plan%traits%coupled)
      costly = costly .or. task%weights%bytes /= 0 .or. .not. in_place(task%predicted, plan)
      plan%threaded = plan%tiles > 1 .and. plan%length * plan%lines >= &
                      merge(min_threaded_if_costly, min_threaded, costly)

      plan%divisor = real(task%samples, real64)
      if (task%weights%bytes /= 0) call sum_weights(task, plan%divisor, outcome)
      if (.not. per_sample) plan%divisor = plan%divisor * real(task%elements, real64)
      if (outcome%stat == stat_ok .and. &
          .not. (plan%divisor >= tiny(1.0_real64) .and. plan%divisor <= huge(1.0_real64))) then
        outcome%stat = stat_bad_weight_sum
      end if
      if (task%reduction /= reduce_mean) plan%divisor = 1
    end associate
    if (outcome%stat /= stat_ok) return
    plan%scale = 1 / plan%divisor
    plan%plain = task%weights%bytes + task%values%bytes + task%hessian%bytes == 0 &
                 .and. in_place(task%predicted, plan) &
                 .and. (task%expected%bytes == 0 .or. in_place(task%expected, plan)) &
                 .and. (task%gradient%bytes == 0 .or. in_place(task%gradient, plan))
  end subroutine make_plan

  pure integer function part_of(extent, most) result(part)
    !! Cuts an extent into an even number of like parts, which threads can share fairly.
    integer(int64), intent(in) :: extent
    integer, intent(in) :: most
    integer :: unit

    unit = merge(32, 1, most >= 32)  ! Whole vectors, also for a loss that works across samples
    part = most - mod(most, unit)
    associate (parts => 2 * ((extent - 1) / (2 * part) + 1))
      part = unit * int((extent - 1) / (parts * unit) + 1)
    end associate
  end function part_of

  pure logical function in_place(array, plan)
    !! Whether a tile of this array is contiguous, and in the order of the walk.
    type(array_type), intent(in) :: array
    type(plan_type), intent(in) :: plan

    in_place = array%step == 1 .and. ((array%transposed .eqv. plan%transposed) &
                                      .or. min(plan%length, plan%lines) == 1)
  end function in_place

  pure type(tile_type) function tile_at(plan, number) result(tile)
    type(plan_type), intent(in) :: plan
    integer(int64), intent(in) :: number  !! From 0

    tile%start = mod(number, plan%tiles_in_line) * plan%tile_length
    tile%line = number / plan%tiles_in_line * plan%tile_lines
    tile%length = int(min(int(plan%tile_length, int64), plan%length - tile%start))
    tile%lines = int(min(int(plan%tile_lines, int64), plan%lines - tile%line))
    tile%first_sample = merge(tile%start, tile%line, plan%transposed) + 1
    tile%samples = merge(tile%length, tile%lines, plan%transposed)
  end function tile_at

  pure integer(int64) function first_entry(plan, number)
    !! The offset of a tile in the order of the walk; past the last tile, the size.
    type(plan_type), intent(in) :: plan
    integer(int64), intent(in) :: number
    type(tile_type) :: tile

    if (number == 0 .or. number == plan%tiles) then
      first_entry = merge(0_int64, plan%length * plan%lines, number == 0)
    else
      tile = tile_at(plan, number)
      first_entry = tile%start + tile%line * plan%length
    end if
  end function first_entry

  subroutine sum_weights(task, total, outcome)
    !! Also checks them.
    type(task_type), intent(in) :: task
    real(real64), intent(out) :: total
    type(outcome_type), intent(inout) :: outcome
    real(real64) :: partial(max_groups)
    integer(int64) :: bad(max_groups), span
    integer :: groups, g

    span = ((task%samples - 1) / (tile_size * max_groups) + 1) * tile_size
    groups = int((task%samples - 1) / span + 1)
    if (task%samples < min_threaded) then
      do g = 1, groups
        call sum_weight_range(task, (g - 1) * span + 1, g * span, partial(g), bad(g))
      end do
    else
      !$omp parallel do schedule(static)
      do g = 1, groups
        call sum_weight_range(task, (g - 1) * span + 1, g * span, partial(g), bad(g))
      end do
    end if
    total = sum(partial(:groups))
    if (minval(bad(:groups)) <= task%samples) then
      outcome = outcome_type(stat=stat_bad_weight, sample=minval(bad(:groups)))
    end if
  end subroutine sum_weights

  subroutine sum_weight_range(task, first, last, total, bad)
    type(task_type), intent(in) :: task
    integer(int64), intent(in) :: first, last
    real(real64), intent(out) :: total
    integer(int64), intent(out) :: bad  !! The first bad weight, or beyond the last sample
    real(real64) :: weights(tile_size), part, spread
    integer(int64) :: start
    integer :: n, i, quarter

    total = 0
    bad = huge(bad)
    do start = first, min(last, task%samples), tile_size
      n = int(min(int(tile_size, int64), task%samples - start + 1))
      call load_factors(task, start, n, 1.0_real64, weights)
      part = 0
      spread = 0
      weights(n + 1:min(n + 3, tile_size)) = 0
      quarter = (n + 3) / 4
      !$omp simd reduction(+:part, spread)
      do i = 1, quarter
        associate (a => weights(i), b => weights(i + quarter), c => weights(i + 2 * quarter), &
                   d => weights(i + 3 * quarter))
          part = part + ((a + b) + (c + d))
          spread = spread + ((flaw(a) + flaw(b)) + (flaw(c) + flaw(d)))
        end associate
      end do
      total = total + part
      if (spread /= 0) then
        bad = start - 1 + findloc(flaw(weights(:n)) /= 0, .true., dim=1)
        return
      end if
    end do
  end subroutine sum_weight_range

  elemental real(real64) function flaw(weight)
    !! Zero unless the weight is negative, infinite or NaN.
    real(real64), intent(in) :: weight

    flaw = abs(weight) - weight
  end function flaw

  subroutine load_factors(task, first, n, scale, factors)
    !! The weights of `n` samples, times `scale`.
    type(task_type), intent(in) :: task
    integer(int64), intent(in) :: first
    integer, intent(in) :: n
    real(real64), intent(in) :: scale
    real(real64), intent(out) :: factors(n)
    real(real32), pointer, contiguous :: narrow(:)
    real(real64), pointer, contiguous :: wide(:)

    if (task%weights%bytes == 4) then
      call c_f_pointer(task%weights%address, narrow, [task%samples])
      factors = scale * narrow(first:first + n - 1)
    else
      call c_f_pointer(task%weights%address, wide, [task%samples])
      factors = scale * wide(first:first + n - 1)
    end if
  end subroutine load_factors

  subroutine load_labels(task, first, n, classes)
    !! The classes of `n` samples, from 1; 0 for a label that is out of range.
    type(task_type), intent(in) :: task
    integer(int64), intent(in) :: first
    integer, intent(in) :: n
    integer, intent(out) :: classes(n)
    integer(int32), pointer, contiguous :: narrow(:)
    integer(int64), pointer, contiguous :: wide(:)

    if (task%labels%bytes == 4) then
      call c_f_pointer(task%labels%address, narrow, [task%samples])
      classes = class_of(int(narrow(first:first + n - 1), int64))
    else
      call c_f_pointer(task%labels%address, wide, [task%samples])
      classes = class_of(wide(first:first + n - 1))
    end if

  contains

    elemental integer function class_of(label)
      integer(int64), intent(in) :: label

      associate (lowest => task%first_label, highest => task%first_label + task%elements - 1)
        class_of = int(merge(label - lowest + 1, 0_int64, label >= lowest .and. label <= highest))
      end associate
    end function class_of

  end subroutine load_labels

end module athena_py__task
