module athena_py__simplex_problem
  !! Checks a loss, a matrix and a target, and puts them in the solver's form, free of their units.
  !!
  !! A normalised mixture is not linear in the prevalence p, but it is in each class's share of the
  !! mass, w = mass * p / sum(mass * p). The solver works in w, where the loss is convex.
  use, intrinsic :: iso_c_binding, only: c_intptr_t, c_loc
  use, intrinsic :: iso_fortran_env, only: int64, wp => real64
  use athena_py__base_loss, only: base_loss_type
  use athena_py__class_losses, only: cce_loss_type
  use athena_py__column_products, only: band
  use athena_py__divergence, only: divergence_type, jeffreys_term, square_term
  use athena_py__energy_loss, only: energy_loss_type
  use athena_py__formula, only: any_real, positive, traits_type, unit_interval, zero_or_one
  use athena_py__likelihood_losses, only: likelihood_loss_type
  use athena_py__matching_losses, only: mass_floor, matching_loss_type, recipe_type
  use athena_py__simplex_objective, only: objective_type, point_type
  use athena_py__status, only: stat_bad_expected, stat_bad_parameter, stat_bad_predicted, &
    stat_no_memory, stat_ok
  implicit none (type, external)
  private

  integer, parameter, public :: pointwise = 1, matching = 2, energy = 3, likelihood = 4
  integer, parameter :: line = 8  ! Numbers in a cache line

  type, public, extends(objective_type) :: problem_type
    integer :: family = 0
    real(wp), allocatable :: mass(:)  !! Of each column, if the loss normalises; otherwise 1
    real(wp) :: unit = 1  !! What the data were divided by
    real(wp) :: constant = 0  !! What the objective leaves out of the loss
    type(traits_type), private :: traits
    type(recipe_type), private :: recipe
    class(likelihood_loss_type), allocatable, private :: likelihood_loss
    logical, private :: mean = .false.
    real(wp), allocatable, private :: storage(:)  !! Holds `a`
    real(wp), allocatable, private :: offset(:)  !! What was taken from each row of the matrix
  contains
    procedure :: prepare, load_matrix, load_target, in_loss_units, loss_at
  end type problem_type

contains

  subroutine prepare(this, loss, classes, rows, mean, stat)
    class(problem_type), intent(out), target :: this
    class(*), intent(in) :: loss
    integer, intent(in) :: classes
    integer(int64), intent(in) :: rows  !! The most that a matrix will have
    logical, intent(in) :: mean  !! Whether a pointwise loss is averaged over rows, or summed
    integer, intent(out) :: stat
    integer(int64) :: stride, first

    this%classes = classes
    stat = stat_ok
    select type (loss)
    class is (matching_loss_type)
      this%family = matching
      this%traits = loss%traits()
      this%recipe = loss%recipe()
      this%constant_hessian = this%recipe%term == square_term
      allocate(this%formula, source=divergence_type(term=this%recipe%term))
    class is (base_loss_type)
      this%family = pointwise
      this%traits = loss%traits()
      this%mean = mean .and. .not. this%traits%per_sample
      if (this%traits%coupled) stat = stat_bad_parameter
      allocate(this%formula, source=loss)
    class is (energy_loss_type)
      this%family = energy
      this%constant_hessian = .true.
    class is (likelihood_loss_type)
      this%family = likelihood
      stat = loss%check()
      allocate(this%likelihood_loss, source=loss)
      allocate(cce_loss_type :: this%formula)
      this%formula%epsilon = 1.0e-100_wp  ! Out of reach: each item's best likelihood becomes 1
    class default
      stat = stat_bad_parameter
    end select
    if (.not. this%traits%valid) stat = stat_bad_parameter
    if (stat /= stat_ok) return

    ! Columns start on cache lines, an odd number apart, so that they do not evict each other.
    stride = line * ior((rows + line - 1) / line, 1_int64)
    allocate(this%storage(stride * classes + line), this%y(rows), this%curvature(rows), &
             this%offset(rows), this%mass(classes), stat=stat)
    if (stat == 0 .and. this%family == energy) then
      allocate(this%quadratic(classes, classes), this%linear(classes), stat=stat)
    end if
    if (stat == 0 .and. this%family == likelihood) call tabulate_penalty(this, stat)
    stat = merge(stat_ok, stat_no_memory, stat == 0)
    if (stat /= stat_ok) return
    first = 1 + modulo(-transfer(c_loc(this%storage), 0_c_intptr_t) / 8, int(line, c_intptr_t))
    this%a(1:stride, 1:classes) => this%storage(first:)
    this%mass = 1
  end subroutine prepare

  subroutine tabulate_penalty(this, stat)
    !! The gradient of a quadratic form at a vertex is a column of its Hessian.
    type(problem_type), intent(inout) :: this
    integer, intent(out) :: stat
    real(wp) :: value
    integer :: k

    stat = 0
    value = 0
    associate (vertex => this%mass)
      vertex = 0
      vertex(1) = 1
      call this%likelihood_loss%add_penalty(vertex, value)
      if (value == 0) return
      allocate(this%quadratic(this%classes, this%classes), source=0.0_wp, stat=stat)
      do k = 1, merge(this%classes, 0, stat == 0)
        vertex = 0
        vertex(k) = 1
        call this%likelihood_loss%add_penalty(vertex, value, this%quadratic(:, k))
      end do
    end associate
  end subroutine tabulate_penalty

  subroutine load_matrix(this, rows, matrix, stat)
    class(problem_type), intent(inout) :: this
    integer(int64), intent(in) :: rows
    real(wp), intent(in) :: matrix(this%classes, rows)
    integer, intent(out) :: stat
    integer(int64) :: first, last
    logical :: valid

    this%rows = rows
    this%constant = 0
    valid = .true.
    do first = 1, rows, band / 4
      last = min(first + band / 4 - 1, rows)
      valid = valid .and. within(this%classes * (last - first + 1), matrix(:, first:last), &
                                 this%traits%predicted_domain, this%family)
      call copy_rows(this%classes, size(this%a, 1, int64), first, last, matrix, this%a)
      if (this%family == likelihood .and. valid) call scale_items(this, first, last)
    end do
    stat = merge(stat_ok, stat_bad_predicted, valid)
    if (.not. valid) return
    select case (this%family)
    case (pointwise)
      this%weight = merge(1.0_wp / rows, 1.0_wp, this%mean)
    case (matching)
      call scale_columns(this, stat)
    case (energy)
      call centre_distances(this)
    case default
      this%weight = this%likelihood_loss%weight(rows)
      this%constant = this%weight * this%constant
      if (.not. any(this%y(:rows) > 0)) stat = stat_bad_predicted
    end select
  end subroutine load_matrix

  pure subroutine copy_rows(classes, stride, first, last, matrix, a)
    integer, intent(in) :: classes
    integer(int64), intent(in) :: stride, first, last
    real(wp), intent(in) :: matrix(classes, last)
    real(wp), intent(inout) :: a(stride, classes)
    integer :: k

    do k = 1, classes
      a(first:last, k) = matrix(k, first:last)
    end do
  end subroutine copy_rows

  pure logical function within(n, x, domain, family)
    !! Whether all entries are finite and in the domain.
    integer(int64), intent(in) :: n
    real(wp), intent(in) :: x(n)
    integer, intent(in) :: domain, family
    real(wp) :: low, high

    low = merge(-huge(low), 0.0_wp, domain == any_real .and. family /= likelihood)
    if (domain == positive) low = tiny(low)
    high = merge(1.0_wp, huge(high), domain == unit_interval .or. domain == zero_or_one)
    within = count(x >= low .and. x <= high, kind=int64) == n
  end function within

  subroutine scale_items(this, first, last)
    !! Makes each item's best likelihood 1. One that no class can explain says nothing about the
    !! prevalence: it gets no weight, and costs what it does in a call of the loss.
    type(problem_type), intent(inout) :: this
    integer(int64), intent(in) :: first, last
    real(wp), parameter :: negligible = 1.0e-60_wp  ! Would only make slow subnormal products
    real(wp) :: best(band), total
    integer :: n, i, k

    n = int(last - first + 1)
    best(:n) = 0
    do k = 1, this%classes
      best(:n) = max(best(:n), this%a(first:last, k))
    end do
    this%y(first:last) = merge(1.0_wp, 0.0_wp, best(:n) > 0)
    total = 0
    !$omp simd reduction(+:total)
    do i = 1, n
      best(i) = merge(max(best(i), tiny(total)), mass_floor, best(i) > 0)
      total = total + log(best(i))
      best(i) = 1 / best(i)
    end do
    this%constant = this%constant - total
    do k = 1, this%classes
      call rescale(this%a(first:last, k))
    end do

  contains

    pure subroutine rescale(column)
      real(wp), intent(inout) :: column(n)

      column = merge(column * best(:n), 0.0_wp, column * best(:n) > negligible)
    end subroutine rescale

  end subroutine scale_items

  subroutine scale_columns(this, stat)
    type(problem_type), intent(inout) :: this
    integer, intent(inout) :: stat
    integer :: k

    associate (a => this%a(:this%rows, :), recipe => this%recipe, mass => this%mass, &
               offset => this%offset(:this%rows), highest => this%curvature(:this%rows))
      do k = 1, this%classes
        mass(k) = total_mass(this%rows, this%a(:, k))
        if (recipe%term == jeffreys_term) call floor_bins(recipe, this%a(:this%rows, k), mass(k))
      end do
      if (recipe%normalize) then
        if (.not. all(mass >= tiny(mass) .and. mass <= huge(mass))) stat = stat_bad_predicted
        if (stat /= stat_ok) return
      else
        ! A power of two, which changes no digit.
        this%unit = set_exponent(1.0_wp, exponent(min(max(maxval(mass), tiny(mass)), huge(mass))))
        mass = 1
      end if
      do k = 1, this%classes
        this%a(:this%rows, k) = this%a(:this%rows, k) * (1 / (mass(k) * this%unit))
      end do
      if (recipe%term /= square_term) return
      ! What all classes share in a row cancels in the residual, but would swamp the Hessian.
      offset = a(:, 1)
      highest = a(:, 1)
      do k = 2, this%classes
        offset = min(offset, a(:, k))
        highest = max(highest, a(:, k))
      end do
      offset = max(offset, min(highest, 0.0_wp))
      do k = 1, this%classes
        a(:, k) = a(:, k) - offset
      end do
    end associate
  end subroutine scale_columns

  pure real(wp) function total_mass(n, x) result(mass)
    integer(int64), intent(in) :: n
    real(wp), intent(in) :: x(n)
    integer(int64) :: i

    mass = 0
    !$omp simd reduction(+:mass)
    do i = 1, n
      mass = mass + abs(x(i))
    end do
  end function total_mass

  pure subroutine floor_bins(recipe, x, mass)
    !! Jeffreys' divergence is infinite at an empty bin, so it alone is solved with its floor.
    type(recipe_type), intent(in) :: recipe
    real(wp), intent(inout), contiguous :: x(:)
    real(wp), intent(inout) :: mass

    x = max(x, recipe%target_floor * merge(mass, 1.0_wp, mass > 0 .and. mass < 1))
    if (mass > 0) mass = total_mass(size(x, kind=int64), x)
  end subroutine floor_bins

  subroutine centre_distances(this)
    !! On the simplex, a number added to all of M only adds a constant.
    type(problem_type), intent(inout) :: this
    integer :: k

    associate (m => this%a(:this%classes, :))
      this%offset(1) = max(minval(m), min(maxval(m), 0.0_wp))
      do k = 1, this%classes
        this%quadratic(:, k) = (this%offset(1) - m(:, k)) + (this%offset(1) - m(k, :))
      end do
    end associate
    this%rows = 0
  end subroutine centre_distances

  subroutine load_target(this, rows, target, stat)
    class(problem_type), intent(inout) :: this
    integer(int64), intent(in) :: rows
    real(wp), intent(in) :: target(rows)
    integer, intent(out) :: stat
    real(wp) :: mass

    stat = stat_bad_expected
    if (.not. within(rows, target, this%traits%expected_domain, this%family)) return
    select case (this%family)
    case (energy)
      associate (least => max(minval(target), min(maxval(target), 0.0_wp)))
        this%linear = 2 * (target - least)
        this%constant = 2 * least - this%offset(1)
      end associate
    case (matching)
      this%y = target
      mass = total_mass(rows, target)
      if (this%recipe%term == jeffreys_term) call floor_bins(this%recipe, this%y, mass)
      if (.not. this%recipe%normalize) mass = this%unit
      if (.not. (mass >= tiny(mass) .and. mass <= huge(mass))) return
      this%y = this%y * (1 / mass)
      if (this%recipe%term == square_term) this%y = this%y - this%offset
    case default
      this%y = target
    end select
    stat = stat_ok
  end subroutine load_target

  elemental real(wp) function in_loss_units(this, x)
    !! A value or derivative of the objective, as one of the loss, or of its square if it is a root.
    class(problem_type), intent(in) :: this
    real(wp), intent(in) :: x

    in_loss_units = x * this%unit
    if (this%recipe%term == square_term) in_loss_units = in_loss_units * this%unit
  end function in_loss_units

  real(wp) function loss_at(this, point, mass, target) result(loss)
    class(problem_type), intent(inout) :: this
    type(point_type), intent(in) :: point
    real(wp), intent(in) :: mass  !! Of the mixture
    real(wp), intent(in), contiguous :: target(:)
    integer :: k

    if (this%family /= matching) then
      loss = point%value + this%constant
    else if (this%recipe%term /= square_term) then
      ! The loss's own value, with the floors that the solver left out.
      associate (mixture => this%curvature)
        mixture = 0
        do k = 1, this%classes
          mixture = mixture + (mass * this%unit * point%p(k)) * this%a(:this%rows, k)
        end do
        call this%recipe%compare(this%rows, mixture, target, loss)
      end associate
    else if (this%recipe%root) then
      loss = sqrt(point%value) * this%unit
    else
      loss = this%in_loss_units(point%value)
    end if
  end function loss_at

end module athena_py__simplex_problem
