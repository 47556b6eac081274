module athena_py__simplex_newton
  !! Minimises an objective over the simplex, to rounding, by Newton's steps and a line search.
  use, intrinsic :: iso_fortran_env, only: wp => real64
  use athena_py__simplex_objective, only: objective_type, point_type
  use athena_py__simplex_step, only: step_type
  implicit none (type, external)
  private

  real(wp), parameter :: eps = epsilon(1.0_wp)
  ! Relative gaps: where the iteration stops, and where it may if it makes no more progress.
  real(wp), parameter :: finished = 1.0e-13_wp, settled = 1.0e-10_wp

  type, public :: newton_type
    type(point_type), allocatable :: point  !! Its `p` is the start, and then the answer
    type(step_type) :: step
    logical :: hessian_known = .false.  !! Whether `step` holds the whole of a constant Hessian
    type(point_type), allocatable, private :: trial
    real(wp), allocatable, private :: d(:)
    integer, allocatable, private :: columns(:)  !! The classes that the next step may change
  contains
    procedure :: reserve, minimise
  end type newton_type

contains

  subroutine reserve(this, n, stat)
    class(newton_type), intent(out) :: this
    integer, intent(in) :: n
    integer, intent(out) :: stat

    allocate(this%point, this%trial)
    ! allow(multiple-allocations-with-stat)
    allocate(this%point%p(n), this%point%gradient(n), this%point%scale(n), this%trial%p(n), &
             this%trial%gradient(n), this%trial%scale(n), this%d(n), this%columns(n), stat=stat)
    if (stat == 0) call this%step%reserve(n, stat)
  end subroutine reserve

  subroutine minimise(this, objective)
    class(newton_type), intent(inout) :: this
    class(objective_type), intent(inout) :: objective
    real(wp) :: gap, last_gap, moved, last_moved, best_gap, best_value
    integer :: iteration, last_gain
    logical :: singular

    call objective%evaluate(this%point)
    singular = .false.
    gap = 0
    this%step%weakest = 0
    moved = 1
    last_moved = 0
    best_gap = huge(gap)
    best_value = huge(gap)
    last_gain = 0
    do iteration = 1, 200 + 20 * objective%classes
      last_gap = gap
      gap = residual(this%point)
      ! On an ill-conditioned face a tiny gap leaves room for error, which further steps remove.
      if (gap <= finished) then
        if (moved < 1.0e-9_wp .or. this%step%weakest > 1.0e-3_wp) exit
        if (iteration > 2 .and. moved > 0.5_wp * last_moved) exit
      end if
      if (gap < 0.9_wp * best_gap .or. this%point%value < best_value - noise(this%point)) then
        best_gap = min(gap, best_gap)
        best_value = this%point%value
        last_gain = iteration
      end if
      if (iteration - last_gain > merge(3, 50, gap <= settled)) exit
      last_moved = moved
      ! Near the end the Hessian has stopped changing, and with many classes it is the dearest part.
      call newton_direction(this, objective, &
                            reuse=gap < min(1.0e-5_wp, 1.0e-2_wp * last_gap) .and. this%step%n > 4)
      if (this%step%flat .and. .not. objective%constant_hessian) then
        if (objective%clip_curvature()) call newton_direction(this, objective, reuse=.false.)
      end if
      singular = singular .or. this%step%flat
      moved = line_search(this, objective, exact=iteration > 10)
      if (moved > 0) cycle
      if (gap <= settled) exit
      call objective%evaluate(this%point)
      call exchange_direction(this)
      moved = line_search(this, objective, exact=.true.)
      if (moved == 0) exit
    end do
    call clear_dust(this, objective)
    if (singular) call share_among_twins(this, objective)
  end subroutine minimise

  pure real(wp) function residual(point)
    !! The relative gap, or more if a class should shrink: the gap hardly sees a small one.
    type(point_type), intent(in) :: point

    residual = max(point%relative_gap(), &
                   maxval(min(point%p, (point%gradient - point%level) &
                              / (point%scale + point%mean_scale + tiny(eps)))))
  end function residual

  pure real(wp) function noise(point)
    !! A bound on the rounding in the value.
    type(point_type), intent(in) :: point

    noise = 64 * eps * (abs(point%value) + point%mean_scale)
  end function noise

  subroutine newton_direction(this, objective, reuse)
    type(newton_type), intent(inout) :: this
    class(objective_type), intent(in) :: objective
    logical, intent(in) :: reuse
    integer :: i, k

    associate (point => this%point, step => this%step)
      if (.not. (this%hessian_known .or. reuse)) then
        step%n = 0
        do k = 1, objective%classes
          if (point%p(k) == 0 .and. point%gradient(k) > point%level &
              .and. .not. objective%constant_hessian) cycle
          step%n = step%n + 1
          this%columns(step%n) = k
        end do
        call objective%hessian(this%columns(:step%n), step%h)
        this%hessian_known = objective%constant_hessian
      end if
      do i = 1, step%n
        k = this%columns(i)
        step%p(i) = point%p(k)
        step%g(i) = point%gradient(k) - point%level
        step%scale(i) = point%scale(k)
      end do
      call step%solve()
      this%d = 0
      do i = 1, step%n
        this%d(this%columns(i)) = step%d(i)
      end do
    end associate
  end subroutine newton_direction

  subroutine exchange_direction(this)
    !! From the worst class to the best: downhill even where Newton's model misleads.
    type(newton_type), intent(inout) :: this
    integer :: worst, best

    associate (p => this%point%p, gradient => this%point%gradient)
      best = max(1, minloc(gradient, 1))
      worst = max(1, maxloc(p * (gradient - gradient(best)), 1))
      this%d = 0
      this%d(worst) = -p(worst)
      this%d(best) = this%d(best) + p(worst)
    end associate
  end subroutine exchange_direction

  real(wp) function line_search(this, objective, exact) result(moved)
    !! Moves along d, at most all the way, and returns the largest change in a class.
    !! It goes by the slope, which stays accurate when changes in value are lost in rounding.
    type(newton_type), intent(inout) :: this
    class(objective_type), intent(inout) :: objective
    logical, intent(in) :: exact
    real(wp) :: t, slope, low, high, low_slope, high_slope, flat, ceiling, part
    logical :: lower
    integer :: attempt

    moved = 0
    low_slope = slope_along(this%point, this%d)
    if (.not. low_slope < 0) return
    flat = -merge(1.0e-3_wp, 0.3_wp, exact) * low_slope &
      + 2 * eps * sum(abs(this%d) * this%point%scale)
    ceiling = this%point%value + noise(this%point)
    low = 0
    high = 1
    high_slope = 0
    t = 1
    do attempt = 1, 64
      this%trial%p = max(this%point%p + t * this%d, 0.0_wp)
      call objective%evaluate(this%trial)
      slope = slope_along(this%trial, this%d)
      lower = this%trial%value <= ceiling
      if (lower .and. slope <= flat .and. (t == 1 .or. t == low .or. slope >= -flat)) then
        moved = maxval(abs(this%trial%p - this%point%p))
        call accept(this)
        return
      else if (lower .and. slope < 0) then
        low = t
        low_slope = slope
      else
        high = t
        high_slope = slope
      end if
      ! The secant, unless a pole or a kink drives it to one end.
      part = low_slope / min(low_slope - high_slope, -tiny(part))
      t = low + merge(part, 0.5_wp, part > 0.1_wp .and. part < 0.9_wp) * (high - low)
      if (attempt == 63 .or. t == high) t = low
    end do
  end function line_search

  pure real(wp) function slope_along(point, d)
    type(point_type), intent(in) :: point
    real(wp), intent(in) :: d(:)

    slope_along = sum((point%gradient - point%level) * d)
  end function slope_along

  subroutine clear_dust(this, objective)
    !! At an exact match nothing pushes an absent class to zero, and rounding may leave it a trace.
    type(newton_type), intent(inout) :: this
    class(objective_type), intent(inout) :: objective

    if (.not. any(this%point%p > 0 .and. this%point%p < settled)) return
    this%trial%p = merge(0.0_wp, this%point%p, this%point%p < settled)
    this%trial%p = this%trial%p / sum(this%trial%p)
    call objective%evaluate(this%trial)
    if (this%trial%relative_gap() <= 0.1_wp * settled) call accept(this)
  end subroutine clear_dust

  subroutine share_among_twins(this, objective)
    !! Classes that cannot be told apart get equal shares, so that none is reported as absent.
    type(newton_type), intent(inout) :: this
    class(objective_type), intent(inout) :: objective
    integer :: k

    associate (p => this%point%p, gradient => this%point%gradient, scale => this%point%scale)
      do k = 1, size(p)
        associate (twins => gradient == gradient(k) .and. scale == scale(k))
          this%trial%p(k) = sum(p, twins) / max(1, count(twins))
        end associate
      end do
      if (all(this%trial%p == p)) return
    end associate
    call objective%evaluate(this%trial)
    if (this%trial%value > this%point%value + noise(this%point)) return
    if (this%trial%relative_gap() <= max(finished, 2 * this%point%relative_gap())) call accept(this)
  end subroutine share_among_twins

  subroutine accept(this)
    type(newton_type), intent(inout) :: this
    type(point_type), allocatable :: spare

    call move_alloc(this%point, spare)
    call move_alloc(this%trial, this%point)
    call move_alloc(spare, this%trial)
  end subroutine accept

end module athena_py__simplex_newton
