module athena_py__dual_ascent
  !! Coordinate ascent on the dual of a convex loss and an l2 penalty (Hsieh et al., 2008).
  !!
  !! Each sparse row has a slope, and the coefficients are minus the rows' sum, each times its
  !! slope, over the penalty. A column that is heavy beside its penalty, as the intercept's always
  !! is, would leave each row only a tiny step. So its coefficient is also tied to an anchor, which
  !! moves up to it after each sweep.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type, load_sparse, make_tile, tile_type, touch_rows
  use athena_py__formula, only: formula_type
  implicit none (type, external)
  private
  public :: ascend

  ! What is known of each row, for each output: its slope, and the level of its predictor that has
  ! that slope. Then the slope's bounds, if the loss has one kink, or else the target and weight.
  integer, parameter :: slope = 1, level = 2, least = 3, most = 4, expected = 3, weight = 4
  ! Of each tie: its column, from 1, its share of the hold on the coefficients, and their anchors.
  integer, parameter :: tied = 1, share = 2, anchors = 3
  integer, parameter :: budget = 8  !! The work of a call, in sweeps over all rows
  integer(int64), parameter :: batch = 32  !! Rows whose waits for memory overlap
  integer, parameter :: span = 4  !! Several outputs are taken so many at a time

contains

  subroutine ascend(design, loss, seed, outputs, room, state, bends, columns, ties, visited)
    !! A sweep over all rows, then more over those that may still move, until they move far less.
    type(design_type), intent(in) :: design
    class(formula_type), intent(in), pointer :: loss  !! Null for a loss with one kink
    integer(int64), value :: seed
    integer, value :: outputs, room  !! The latter is 2, or a multiple of `span` above `outputs`
    real(real64), intent(inout) :: state(outputs, 4, design%rows), ties(:, :)
    real(real64), intent(inout) :: bends(design%rows)
      !! How far a unit of each row's slope moves its predictor; 0 until that is needed
    real(real64), intent(inout) :: columns(room, design%features + 1)
      !! The coefficients and, in the last place, how far a unit of pull moves them
    integer(int64), intent(out) :: visited  !! Rows, with repeats
    type(tile_type), target :: tile
    integer(int64), allocatable :: rows(:)
    integer(int64) :: active, kept, i
    real(real64) :: first, worst, margin, predictor(room), change(room), work(outputs, 2)
    real(real64) :: ahead(outputs, batch, 5)  !! Levels, targets, values, slopes and curvatures
    real(real64), volatile :: touched
    integer :: intercept, place
    logical :: settled

    intercept = design%features + 1
    call make_tile(design, 1, tile)
    tile%rows = 1
    allocate(rows(design%rows))
    do i = 1, design%rows
      rows(i) = i
    end do
    active = design%rows
    margin = huge(worst)
    first = 0
    visited = 0
    change = 0
    do while (visited < budget * design%rows .and. active > 0)
      call shuffle(rows(:active), seed)
      worst = 0
      kept = 0
      do i = 1, active
        place = int(mod(i - 1, batch)) + 1
        if (place == 1) call look_ahead(rows(i:min(i + batch - 1, active)))
        call load_sparse(design, rows(i) - 1, tile)
        call visit(tile%values, state(:, :, rows(i)), bends(rows(i)), settled)
        rows(kept + 1) = rows(i)
        if (.not. settled) kept = kept + 1
      end do
      call move_anchors(ties, columns(:outputs, :))
      if (visited == 0) first = worst
      visited = visited + active
      active = kept
      margin = max(worst, first) / 2  ! The anchors may drift on while no row is far astray
      if (worst <= first / 30) exit
    end do

  contains

    subroutine look_ahead(next)
      !! Rows wait for memory together, and share the vectors in which their loss is evaluated.
      integer(int64), intent(in) :: next(:)

      ahead(:, :size(next), 1) = state(:, level, next)
      touched = sum(bends(next))
      call touch_rows(design, next)
      if (.not. associated(loss)) return
      ahead(:, :size(next), 2) = state(:, expected, next)
      call evaluate(loss, outputs, size(next), ahead(:, :, 1), ahead(:, :, 2), ahead(:, :, 3), &
                    ahead(:, :, 4), ahead(:, :, 5))
    end subroutine look_ahead

    subroutine visit(values, row, bend, settled)
      real(real64), intent(in), contiguous :: values(:)
      real(real64), intent(inout) :: row(outputs, 4), bend
      logical, intent(out) :: settled  !! Held at a bound by more than rows have lately moved
      real(real64) :: excess

      settled = row(1, most) == merge(0.0_real64, row(1, least), associated(loss))
      if (settled) return
      call gather(size(values), tile%columns, values, room, intercept, columns, predictor)
      excess = predictor(1) - row(1, level)
      if (.not. associated(loss) .and. &
          (excess == 0 .or. row(1, slope) == row(1, merge(most, least, excess > 0)))) then
        settled = abs(excess) > margin
        return
      end if
      worst = max(worst, abs(excess))
      if (bend == 0) then
        bend = sum(values**2 * columns(room, tile%columns + 1)) + columns(room, intercept)
        bend = max(bend, tiny(bend))
      end if
      change(:outputs) = row(:, slope)
      if (associated(loss)) then
        call meet(loss, outputs, predictor, bend, row, ahead(:, place, 4), ahead(:, place, 5), &
                  work(:, 1), work(:, 2))
      else
        row(1, slope) = min(max(row(1, slope) + excess / bend, row(1, least)), row(1, most))
      end if
      change(:outputs) = change(:outputs) - row(:, slope)
      call scatter(size(values), tile%columns, values, room, intercept, change, columns)
    end subroutine visit

  end subroutine ascend

  subroutine evaluate(loss, outputs, rows, levels, targets, values, slopes, curvatures)
    class(formula_type), intent(in) :: loss
    integer, value :: outputs, rows
    real(real64), intent(in), dimension(outputs * rows) :: levels, targets
    real(real64), intent(out), dimension(outputs * rows) :: values, slopes, curvatures

    call loss%evaluate_block(outputs * rows, outputs, levels, targets, 1.0_real64, values, slopes, &
                             curvatures)
    ! A softmax's Hessian is its masses on the diagonal, less a term that all classes share.
    if (outputs > 1) curvatures = max(slopes + targets, 0.0_real64)
  end subroutine evaluate

  subroutine meet(loss, outputs, predictor, bend, row, slopes, curvatures, softness, step)
    !! Moves a row's levels to where its slopes would bring its predictors, by Newton's method.
    class(formula_type), intent(in) :: loss
    integer, value :: outputs
    real(real64), intent(in) :: predictor(outputs), bend
    real(real64), intent(inout) :: row(outputs, 4)
    real(real64), intent(inout), dimension(outputs) :: slopes, curvatures  !! At the levels
    real(real64), intent(out), dimension(outputs) :: softness, step  !! Scratch
    integer, parameter :: trials = 60
    real(real64), parameter :: near = 0.25_real64  !! A step that the next visit can correct
    real(real64) :: shared, length
    integer :: trial

    shared = 0
    do trial = 1, trials
      slopes = row(1, weight) * slopes
      curvatures = row(1, weight) * curvatures
      softness = 1 / (1 + bend * curvatures)
      step = softness * (predictor - row(:, level) - bend * (slopes - row(:, slope)))
      if (outputs > 1) then
        shared = sum(curvatures * step) / max(sum(curvatures * softness), tiny(shared))
        step = step + (1 - softness) * shared
      end if
      length = maxval(abs(step))
      if (.not. length > near .or. trial == trials) exit
      ! No likelihood's curvature grows faster than an exponential, so this never overshoots.
      row(:, level) = row(:, level) + log(1 + length) / length * step
      call evaluate(loss, outputs, 1, row(:, level), row(:, expected), step, slopes, curvatures)
    end do
    row(:, level) = row(:, level) + step
    row(:, slope) = slopes + curvatures * (step - shared)
  end subroutine meet

  pure subroutine move_anchors(ties, coef)
    real(real64), intent(inout) :: ties(:, :), coef(:, :)
    real(real64) :: now
    integer :: t, j, k

    do t = 1, size(ties, 2)
      j = int(ties(tied, t))
      do k = 1, size(coef, 1)
        now = coef(k, j)
        coef(k, j) = now + ties(share, t) * (now - ties(anchors + k - 1, t))
        ties(anchors + k - 1, t) = now
      end do
    end do
  end subroutine move_anchors

  pure subroutine gather(n, at, values, room, width, columns, predictor)
    integer, value :: n, room, width
    integer, intent(in) :: at(n)
    real(real64), intent(in) :: values(n), columns(room, 0:width - 1)
    real(real64), intent(out) :: predictor(room)
    integer :: first

    predictor = columns(:, width - 1)
    if (room == 2) then
      call add_lanes(1, 2, columns, 0, predictor)
    else
      do first = 0, room - 1, span
        call add_lanes(span, room, columns, first, predictor(first + 1:))
      end do
    end if

  contains

    pure subroutine add_lanes(lanes, room, columns, first, total)
      integer, value :: lanes, room, first
      real(real64), intent(in) :: columns(room, 0:width - 1)
      real(real64), intent(inout) :: total(lanes)
      real(real64) :: odd(span), even(span)  ! Two sums, so that additions need not wait
      integer :: k, l

      odd = 0
      even = 0
      !GCC$ novector
      !GCC$ unroll 1
      do k = 2, n, 2
        !GCC$ unroll 1
        do l = 1, lanes
          odd(l) = odd(l) + values(k - 1) * columns(first + l, at(k - 1))
          even(l) = even(l) + values(k) * columns(first + l, at(k))
        end do
      end do
      if (mod(n, 2) == 1) total = total + values(n) * columns(first + 1:first + lanes, at(n))
      total = total + (odd(:lanes) + even(:lanes))
    end subroutine add_lanes

  end subroutine gather

  pure subroutine scatter(n, at, values, room, width, change, columns)
    integer, value :: n, room, width
    integer, intent(in) :: at(n)
    real(real64), intent(in) :: values(n), change(room)  !! Zero beyond the outputs
    real(real64), intent(inout) :: columns(room * int(width, int64))
    real(real64) :: factor
    integer(int64) :: start
    integer :: first, k, l

    start = room * (width - 1_int64)
    columns(start + 1:) = columns(start + 1:) + change * (columns(start + room))
    if (room == 2) then
      do k = 1, n
        start = 2_int64 * at(k)
        columns(start + 1) = columns(start + 1) + change(1) * values(k) * columns(start + 2)
      end do
      return
    end if
    do k = 1, n
      start = room * int(at(k), int64)
      factor = values(k) * columns(start + room)
      !GCC$ unroll 1
      do first = 0, room - 1, span
        !GCC$ unroll 1
        do l = 1, span
          columns(start + first + l) = columns(start + first + l) + factor * change(first + l)
        end do
      end do
    end do
  end subroutine scatter

  pure subroutine shuffle(rows, seed)
    !! By Marsaglia's xorshift. A fixed order would converge far more slowly.
    integer(int64), intent(inout) :: rows(:), seed
    integer(int64) :: i, j, row

    do i = size(rows, kind=int64), 2, -1
      seed = ieor(seed, shiftl(seed, 13))
      seed = ieor(seed, shiftr(seed, 7))
      seed = ieor(seed, shiftl(seed, 17))
      j = 1 + int(shiftr(seed, 12) * 2.0_real64**(-52) * i, int64)
      row = rows(j)
      rows(j) = rows(i)
      rows(i) = row
    end do
  end subroutine shuffle

end module athena_py__dual_ascent
