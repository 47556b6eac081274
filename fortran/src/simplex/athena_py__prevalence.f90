module athena_py__prevalence
  !! Finds the prevalence that minimises a loss, for many bags at once.
  !!
  !! A bag is solved by one thread and from its own data alone, so its bits depend neither on the
  !! number of threads nor on the other bags.
  use, intrinsic :: iso_fortran_env, only: int64, wp => real64
  use athena_py__formula, only: not_a_number
  use athena_py__simplex_newton, only: newton_type
  use athena_py__simplex_objective, only: point_type
  use athena_py__simplex_problem, only: energy, likelihood, pointwise, problem_type
  use athena_py__status, only: stat_bad_shape, stat_no_memory, stat_ok
  implicit none (type, external)
  private
  public :: solve_prevalence, solve_batch, differentiate

  ! The relative gap that counts as converged. Newton's method goes on to rounding; solvers that
  ! compare values cannot get far below the square root of that.
  real(wp), parameter :: tolerance = 1.0e-6_wp
  ! Entries of all matrices together, from which threads pay.
  integer(int64), parameter :: threaded_from = 20000
  ! And of a single matrix. Its threads meet after every pass, which costs a tenth of a
  ! millisecond when another pool is spinning on their cores.
  integer(int64), parameter :: shared_from = 2**20

  type, public :: batch_type
    !! The inputs and outputs of one call. One matrix or one target may serve all bags.
    real(wp), pointer, contiguous :: matrices(:, :) => null()  !! (classes, the rows of them all)
    integer(int64) :: rows = 0  !! Of the tallest matrix
    integer(int64), pointer, contiguous :: ends(:) => null()  !! Their last rows, if they differ
    real(wp), pointer, contiguous :: targets(:, :) => null()  !! (rows, bags); none for likelihoods
    real(wp), pointer, contiguous :: starts(:, :) => null()  !! (classes, bags); default uniform
    logical :: improve = .true.  !! False only reports on the starts
    logical :: mean = .true.  !! Whether a pointwise loss is averaged over rows, or summed
    real(wp), pointer, contiguous :: prevalence(:, :) => null(), loss(:) => null(), gap(:) => null()
    logical, pointer, contiguous :: converged(:) => null()
    logical :: convex = .true.  !! Becomes false if an energy matrix makes the loss non-convex
    integer :: stat = stat_ok
    integer(int64) :: bad_bag = huge(1_int64)  !! The first bag that gave that `stat`
  end type batch_type

contains

  subroutine solve_prevalence(loss, matrix, target, prevalence, value, gap, converged, stat)
    !! Minimises a distribution loss, or the mean of a smooth pointwise loss, for each bag.
    !! After a failure, `prevalence`, `value` and `gap` are NaN.
    class(*), intent(in) :: loss
    real(wp), intent(in), contiguous, target :: matrix(:, :)
      !! (classes, features). For a likelihood loss (classes, items): equal bags, one after another.
    real(wp), intent(in), contiguous, target, optional :: target(:, :)  !! (features, bags)
    real(wp), intent(out), contiguous, target :: prevalence(:, :)  !! (classes, bags)
    real(wp), intent(out), contiguous, target :: value(:), gap(:)
    logical, intent(out), contiguous, target :: converged(:)
    integer, intent(out), optional :: stat
    type(batch_type) :: batch
    integer(int64) :: bags
    logical :: fits

    bags = size(prevalence, 2, int64)
    fits = size(matrix) > 0 .and. size(prevalence, 1) == size(matrix, 1) .and. bags > 0 &
      .and. all([shape(value, int64), shape(gap, int64), shape(converged, int64)] == bags)
    batch%rows = size(matrix, 2, int64)
    if (present(target)) then
      fits = fits .and. all(shape(target, int64) == [batch%rows, bags])
      batch%targets => target
    else if (fits) then
      fits = mod(batch%rows, bags) == 0
      batch%rows = batch%rows / bags
    end if
    batch%matrices => matrix
    batch%prevalence => prevalence
    batch%loss => value
    batch%gap => gap
    batch%converged => converged
    batch%stat = stat_bad_shape
    if (fits) call solve_batch(loss, batch)
    if (present(stat)) stat = batch%stat
    if (batch%stat == stat_ok) return
    prevalence = not_a_number
    value = not_a_number
    gap = not_a_number
    converged = .false.
  end subroutine solve_prevalence

  subroutine solve_batch(loss, batch)
    class(*), intent(in) :: loss
    type(batch_type), intent(inout) :: batch
    integer(int64) :: bags, work, next

    bags = size(batch%loss, kind=int64)
    work = size(batch%matrices, 1) * (batch%rows + 100)
    batch%stat = stat_ok
    next = 0
    if (bags > 1 .and. bags * work > threaded_from) then
      !$omp parallel default(shared)
      call solve_share(loss, batch, next, 1 + threaded_from / (4 * work))
      !$omp end parallel
    else
      call solve_share(loss, batch, next, bags)
    end if
  end subroutine solve_batch

  subroutine solve_share(loss, batch, next, portion)
    !! One thread's work: it takes a portion of bags at a time, until none is left.
    class(*), intent(in) :: loss
    type(batch_type), intent(inout) :: batch
    integer(int64), intent(inout) :: next  !! Bags that some thread has taken
    integer(int64), intent(in) :: portion
    type(problem_type), target :: problem
    type(newton_type) :: newton
    integer(int64) :: bags, taken, bag
    logical :: ready
    integer :: stat

    bags = size(batch%loss, kind=int64)
    ready = .false.
    stat = stat_ok
    do while (stat == stat_ok)
      !$omp atomic capture
      taken = next
      next = next + portion
      !$omp end atomic
      if (taken >= bags) return
      do bag = taken + 1, min(taken + portion, bags)
        if (.not. ready) call prepare(loss, batch, problem, newton, stat)
        problem%threaded = bags == 1 .and. size(batch%matrices, kind=int64) >= shared_from
        if (stat == stat_ok) call load(batch, bag, .not. ready, problem, newton, stat)
        if (stat /= stat_ok) exit
        ready = .true.
        if (batch%improve) then
          if (problem%family == likelihood) call warm_up(problem, newton%point)
          call newton%minimise(problem)
        else
          call problem%evaluate(newton%point)
        end if
        call report(batch, bag, problem, newton)
      end do
    end do
    !$omp critical (athena_py_bad_bag)
    if (bag < batch%bad_bag) then
      batch%bad_bag = bag
      batch%stat = stat
    end if
    !$omp end critical (athena_py_bad_bag)
  end subroutine solve_share

  subroutine prepare(loss, batch, problem, newton, stat)
    class(*), intent(in) :: loss
    type(batch_type), intent(in) :: batch
    type(problem_type), intent(out), target :: problem
    type(newton_type), intent(out) :: newton
    integer, intent(out) :: stat

    call problem%prepare(loss, size(batch%matrices, 1), batch%rows, batch%mean, stat)
    if (stat /= stat_ok) return
    call newton%reserve(problem%classes, stat)
    if (stat /= 0) stat = stat_no_memory
    if (associated(batch%targets) .eqv. problem%family == likelihood) stat = stat_bad_shape
    if (problem%family == energy .and. batch%rows /= problem%classes) stat = stat_bad_shape
  end subroutine prepare

  subroutine load(batch, bag, first, problem, newton, stat)
    !! Sets up one bag's problem, and its starting point.
    type(batch_type), intent(inout) :: batch
    integer(int64), intent(in) :: bag
    logical, intent(in) :: first  !! Whether this is the thread's first bag
    type(problem_type), intent(inout) :: problem
    type(newton_type), intent(inout) :: newton
    integer, intent(out) :: stat
    integer(int64) :: top, bottom
    logical :: shared

    shared = size(batch%matrices, 2, int64) == batch%rows
    bottom = merge(1_int64, bag, shared) * batch%rows
    top = bottom - batch%rows + 1
    if (associated(batch%ends)) then
      bottom = batch%ends(bag)
      top = 1
      if (bag > 1) top = batch%ends(bag - 1) + 1
    end if
    stat = stat_ok
    if (first .or. .not. shared) then
      call problem%load_matrix(bottom - top + 1, batch%matrices(:, top:bottom), stat)
      if (stat /= stat_ok) return
      newton%hessian_known = .false.
      if (problem%family == energy) call check_convexity(batch, problem, newton)
    end if
    if (associated(batch%targets)) then
      call problem%load_target(batch%rows, &
                               batch%targets(:, min(bag, size(batch%targets, 2, int64))), stat)
    end if
    associate (w => newton%point%p)
      w = 1.0_wp / problem%classes
      if (associated(batch%starts)) then
        w = problem%mass * batch%starts(:, min(bag, size(batch%starts, 2, int64)))
        w = w / sum(w)
      end if
    end associate
  end subroutine load

  subroutine warm_up(problem, point)
    !! Far from the minimum, steps of EM gain as much as Newton's, and need no Hessian.
    type(problem_type), intent(inout) :: problem
    type(point_type), intent(inout) :: point
    integer :: step

    if (allocated(problem%quadratic)) return
    do step = 1, min(problem%classes / 3, 4)
      call problem%evaluate(point)
      point%p(:) = point%p * (point%gradient / point%level)**merge(2, 1, step > 1)
      point%p(:) = point%p / sum(point%p)
    end do
  end subroutine warm_up

  subroutine check_convexity(batch, problem, newton)
    type(batch_type), intent(inout) :: batch
    type(problem_type), intent(in) :: problem
    type(newton_type), intent(inout) :: newton

    newton%step%n = problem%classes
    newton%step%h = problem%quadratic
    if (newton%step%is_convex(1.0e-9_wp * maxval(abs(problem%quadratic)) + 4 * tiny(1.0_wp))) return
    !$omp atomic write
    batch%convex = .false.
  end subroutine check_convexity

  subroutine report(batch, bag, problem, newton)
    type(batch_type), intent(inout) :: batch
    integer(int64), intent(in) :: bag
    type(problem_type), intent(inout) :: problem
    type(newton_type), intent(inout) :: newton
    real(wp) :: mass

    associate (point => newton%point, p => batch%prevalence(:, bag))
      p = point%p / problem%mass
      mass = 1 / sum(p)
      p = p / sum(p)
      if (.not. batch%improve) p = batch%starts(:, min(bag, size(batch%starts, 2, int64)))
      batch%converged(bag) = point%relative_gap() <= tolerance
      batch%gap(bag) = problem%in_loss_units( &
        max(0.0_wp, maxval((point%level - point%gradient) * (problem%mass / mass))))
      batch%loss(bag) = problem%loss_at(point, mass)
      if (batch%converged(bag) .and. problem%family == pointwise .and. problem%residual) then
        batch%converged(bag) = is_resolved(problem, point, batch%gap(bag))
      end if
    end associate
  end subroutine report

  logical function is_resolved(problem, point, gap)
    !! A pointwise loss has a unit of its own. Data far from it can hide a large gap, under huge
    !! curvature or by underflow, so the gap must also be small beside the change at some vertex.
    type(problem_type), intent(inout) :: problem
    type(point_type), intent(inout) :: point  !! Overwritten
    real(wp), intent(in) :: gap
    real(wp) :: value, least
    integer :: k

    value = point%value
    least = max(gap / tolerance, tiny(gap) / epsilon(gap))
    is_resolved = .true.
    do k = 1, problem%classes
      point%p = 0
      point%p(k) = 1
      call problem%evaluate(point)
      if (abs(point%value - value) + abs(point%level) >= least) return
    end do
    ! No vertex differs: the loss is flat, or the classes are all alike, unless it has underflowed.
    is_resolved = gap == 0 .and. (value > least .or. all(problem%a(:problem%rows, :) == 0))
  end function is_resolved

  subroutine differentiate(loss, batch, value, gradient, hessian)
    !! What Newton's method would minimise for the first bag, at its start, for other solvers.
    !! The derivatives are in the prevalence, and hold within the simplex.
    class(*), intent(in) :: loss
    type(batch_type), intent(inout) :: batch
    real(wp), intent(out) :: value, gradient(:)
    real(wp), intent(out), contiguous, optional :: hessian(:, :)
    type(problem_type), target :: problem
    type(newton_type) :: newton
    real(wp), allocatable :: stretch(:), pull(:)
    integer :: k

    value = not_a_number
    gradient = not_a_number
    if (present(hessian)) hessian = not_a_number
    call prepare(loss, batch, problem, newton, batch%stat)
    if (batch%stat == stat_ok) call load(batch, 1_int64, .true., problem, newton, batch%stat)
    if (batch%stat /= stat_ok) return
    call problem%evaluate(newton%point)
    value = newton%point%value
    allocate(stretch(problem%classes), pull(problem%classes))
    stretch(:) = problem%mass / sum(problem%mass * batch%starts(:, 1))
    gradient = stretch * (newton%point%gradient - newton%point%level)
    if (.not. present(hessian)) return
    call problem%hessian([(k, k=1, problem%classes)], hessian)
    ! The chain rule through w = stretch * p.
    pull(:) = matmul(hessian, newton%point%p)
    pull(:) = stretch * (pull - 0.5_wp * dot_product(pull, newton%point%p)) + gradient
    do k = 1, problem%classes
      hessian(:, k) = (stretch * hessian(:, k) - pull) * stretch(k) - stretch * pull(k)
    end do
  end subroutine differentiate

end module athena_py__prevalence
