module athena_py__simplex_problem
  !! Checks a loss, a matrix and a target, and puts them in the solver's form, free of their units.
  !!
  !! A normalised mixture is not linear in the prevalence p, but it is in each class's share of the
  !! mass, w = mass * p / sum(mass * p). The solver works in w, where the loss is convex.
  use, intrinsic :: iso_c_binding, only: c_intptr_t, c_loc
  use, intrinsic :: iso_fortran_env, only: int64, wp => real64
  use athena_py__base_loss, only: base_loss_type
  use athena_py__column_products, only: band, copy_rows, find_range, lanes, total_mass
  use athena_py__divergence, only: bin_floor, divergence_type, jeffreys_term, square_term
  use athena_py__energy_loss, only: energy_loss_type
  use athena_py__formula, only: any_real, positive, traits_type, unit_interval, zero_or_one
  use athena_py__item_likelihoods, only: log_score_type, scale_items
  use athena_py__likelihood_losses, only: likelihood_loss_type
  use athena_py__matching_losses, only: mass_floor, matching_loss_type, recipe_type
  use athena_py__pointwise_kinds, only: is_cross_entropy, is_residual, reach
  use athena_py__simplex_objective, only: objective_type, point_type, sections_for
  use athena_py__status, only: stat_bad_expected, stat_bad_parameter, stat_bad_predicted, &
    stat_no_memory, stat_ok
  implicit none (type, external)
  private

  integer, parameter, public :: pointwise = 1, matching = 2, energy = 3, likelihood = 4
  real(wp), parameter :: far_below = 1.0e-100_wp  ! A floor that only keeps derivatives finite

  type, public, extends(objective_type) :: problem_type
    integer :: family = 0
    logical :: residual = .false.  !! Whether only mixture - target matters
    real(wp), allocatable :: mass(:)  !! Of each column, if the loss normalises; otherwise 1
    real(wp) :: unit = 1  !! What the data were divided by
    real(wp) :: constant = 0  !! What the objective leaves out of the loss
    type(traits_type), private :: traits
    type(recipe_type), private :: recipe
    class(likelihood_loss_type), allocatable, private :: likelihood_loss
    logical, private :: mean = .false.
    real(wp), private :: epsilon = 0  !! A pointwise loss's own
    real(wp), allocatable, private :: storage(:)  !! What the pointers point into
    real(wp), pointer, contiguous, private :: offset(:) => null()  !! Taken from each row of `a`
    real(wp), pointer, contiguous, private :: target(:) => null()  !! As it was given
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

    this%classes = classes
    stat = stat_ok
    select type (loss)
    class is (matching_loss_type)
      this%family = matching
      this%traits = loss%traits()
      this%recipe = loss%recipe()
      this%residual = this%recipe%term == square_term
      this%constant_hessian = this%residual
      allocate(this%formula, source=divergence_type(term=this%recipe%term))
    class is (base_loss_type)
      this%family = pointwise
      this%traits = loss%traits()
      this%mean = mean .and. .not. this%traits%per_sample
      if (this%traits%coupled) stat = stat_bad_parameter
      allocate(this%formula, source=loss)
      ! Beneath its floor a cross-entropy is flat, and so no longer convex.
      this%epsilon = loss%epsilon
      if (is_cross_entropy(loss)) this%formula%epsilon = far_below
      this%residual = is_residual(loss)
    class is (energy_loss_type)
      this%family = energy
      this%constant_hessian = .true.
    class is (likelihood_loss_type)
      this%family = likelihood
      stat = loss%check()
      allocate(this%likelihood_loss, source=loss)
      allocate(log_score_type :: this%formula)
    class default
      stat = stat_bad_parameter
    end select
    if (.not. this%traits%valid) stat = stat_bad_parameter
    if (stat /= stat_ok) return
    call reserve(this, rows, stat)
    if (stat == 0 .and. this%family == energy) then
      allocate(this%linear(classes))
      allocate(this%quadratic(classes, classes), stat=stat)
    end if
    if (stat == 0 .and. this%family == likelihood) call tabulate_penalty(this, stat)
    stat = merge(stat_ok, stat_no_memory, stat == 0)
    if (stat == stat_ok) this%mass = 1
  end subroutine prepare

  subroutine reserve(this, rows, stat)
    type(problem_type), intent(inout), target :: this
    integer(int64), intent(in) :: rows
    integer, intent(out) :: stat
    integer(int64) :: stride, n, columns, sections, at

    ! Columns start on cache lines, an odd number apart, so that they do not evict each other.
    stride = lanes * ior((rows + lanes - 1) / lanes, 1_int64)
    n = this%classes
    sections = sections_for(rows, this%classes)
    ! After the matrix come as many as are needed of the curvature, the target and the offset.
    columns = n + merge(merge(0, 1, n == 2), 3, this%family == likelihood)
    allocate(this%mass(n))
    allocate(this%storage(lanes + stride * columns + (2 * n + 2) * sections &
                          + n * n * (sections - 1)), stat=stat)
    if (stat /= 0) return
    at = 1 + modulo(-transfer(c_loc(this%storage), 0_c_intptr_t) / 8, int(lanes, c_intptr_t))
    this%sums(1:2 * n + 2, 1:sections) => this%storage(at + stride * columns:)
    this%grams(1:n, 1:n, 2:sections) => this%storage(at + stride * columns + size(this%sums):)
    this%a(1:stride, 1:n) => this%storage(at:)
    if (columns > n) this%curvature(1:rows) => this%storage(at + stride * n:)
    if (this%family == likelihood) return
    this%y(1:rows) => this%storage(at + stride * (n + 1):)
    this%offset(1:rows) => this%storage(at + stride * (n + 2):)
  end subroutine reserve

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
    integer :: sections, s

    this%rows = rows
    this%a(rows + 1:min(rows + lanes - 1, size(this%a, 1, int64)), :) = 0
    sections = sections_for(rows, this%classes)
    if (this%threaded .and. sections > 1) then
      !$omp parallel do default(shared)
      do s = 1, sections
        call load_section(this, s, matrix)
      end do
    else
      do s = 1, sections
        call load_section(this, s, matrix)
      end do
    end if
    this%constant = sum(this%sums(1, :sections))
    stat = merge(stat_ok, stat_bad_predicted, sum(this%sums(2, :sections)) < rows)
    if (stat /= stat_ok) return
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
    end select
    if (this%residual) call centre_rows(this)
    if (this%residual .and. this%family == pointwise) then
      this%reach = reach(this%formula, maxval(abs(this%a(:rows, :))))
    end if
  end subroutine load_matrix

  subroutine load_section(this, s, matrix)
    !! Leaves two sums: the section's constant, and its useless rows, or all if one is invalid.
    type(problem_type), intent(in) :: this
    integer, intent(in) :: s
    real(wp), intent(in) :: matrix(this%classes, this%rows)
    integer(int64) :: top, bottom, first, last, height

    call this%section(s, top, bottom)
    height = max(64, min(band, lanes * (256 / this%classes)))  ! So that a band stays in cache
    this%sums(:2, s) = 0
    do first = top, bottom, height
      last = min(first + height - 1, bottom)
      if (.not. within(this%classes * (last - first + 1), matrix(:, first:last), &
                       this%traits%predicted_domain, this%family)) then
        this%sums(2, s) = real(this%rows, wp)
        return
      end if
      call copy_rows(this%classes, first, last, matrix, this%a)
      if (this%family /= likelihood) cycle
      call scale_items(this%a, first, last, this%sums(1, s), this%sums(2, s))
    end do
  end subroutine load_section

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

  subroutine scale_columns(this, stat)
    type(problem_type), intent(inout) :: this
    integer, intent(inout) :: stat
    integer :: k

    associate (a => this%a(:this%rows, :), mass => this%mass)
      do k = 1, this%classes
        mass(k) = total_mass(this%rows, this%a(:, k))
      end do
      this%unit = 1
      if (this%recipe%normalize) then
        if (.not. all(mass >= tiny(mass) .and. mass <= huge(mass))) stat = stat_bad_predicted
        if (stat /= stat_ok) return
      else if (any(mass > 0)) then
        ! A power of two, which changes no digit.
        this%unit = set_exponent(1.0_wp, exponent(min(max(maxval(mass), tiny(mass)), huge(mass))))
      end if
      do k = 1, this%classes
        a(:, k) = a(:, k) * (1 / merge(mass(k), this%unit, this%recipe%normalize))
      end do
      if (this%recipe%term == jeffreys_term) then
        ! In other rows than these a bag either keeps the mixture above the floor, or is empty.
        call find_range(a, this%offset, this%curvature)
        do k = 1, this%classes
          associate (floor => jeffreys_floor(this, mass(k)), highest => this%curvature)
            a(:, k) = merge(max(a(:, k), floor), a(:, k), highest < 1.0e4_wp * floor)
          end associate
        end do
      end if
      if (.not. this%recipe%normalize) mass = 1
    end associate
  end subroutine scale_columns

  subroutine centre_rows(this)
    !! What all classes share in a row cancels in the residual, but would swamp the Hessian.
    type(problem_type), intent(inout) :: this
    integer :: k

    call find_range(this%a(:this%rows, :), this%offset, this%curvature)
    this%offset = max(this%offset, min(this%curvature, 0.0_wp))
    do k = 1, this%classes
      this%a(:this%rows, k) = this%a(:this%rows, k) - this%offset
    end do
  end subroutine centre_rows

  elemental real(wp) function jeffreys_floor(this, mass) result(floor)
    !! Jeffreys' divergence is infinite at an empty bin, so its floor is part of its definition.
    !! This is that floor for a vector of this mass, in the solver's units.
    type(problem_type), intent(in) :: this
    real(wp), intent(in) :: mass

    floor = this%recipe%target_floor * merge(mass, 1.0_wp, mass > 0 .and. mass < 1)
    floor = max(floor / merge(mass, this%unit, this%recipe%normalize), sqrt(far_below))
  end function jeffreys_floor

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
    real(wp), intent(in), target :: target(rows)
    integer, intent(out) :: stat
    real(wp) :: mass, unit

    this%target => target
    stat = stat_bad_expected
    if (.not. within(rows, target, this%traits%expected_domain, this%family)) return
    select case (this%family)
    case (energy)
      associate (least => max(minval(target), min(maxval(target), 0.0_wp)))
        this%linear = 2 * (target - least)
        this%constant = 2 * least - this%offset(1)
      end associate
    case (matching)
      mass = total_mass(rows, target)
      unit = merge(mass, this%unit, this%recipe%normalize)
      if (.not. (unit >= tiny(unit) .and. unit <= huge(unit))) return
      this%y = target * (1 / unit)
      if (.not. this%residual) call floor_target(this, mass)
    case default
      this%y = target
    end select
    if (this%residual) this%y = this%y - this%offset
    stat = stat_ok
  end subroutine load_target

  subroutine floor_target(this, mass)
    !! The solver leaves out the floors, which change a term by about their own size. Under a root
    !! or a logarithm they matter more, so there an empty bin of the target keeps its floor. That
    !! would draw an absent class away from zero by some 1e-12, were it not for the cushion.
    type(problem_type), intent(inout) :: this
    real(wp), intent(in) :: mass

    select type (term => this%formula)
    type is (divergence_type)
      term%empty_target = merge(mass_floor, 0.0_wp, this%recipe%normalize)
      ! Unlike a floor, a lift keeps the slope and the curvature true to each other.
      term%lift = merge(far_below, bin_floor, term%term == jeffreys_term)
      if (term%term == jeffreys_term) then
        term%empty_target = jeffreys_floor(this, mass)
        this%y = merge(this%y, 0.0_wp, this%y > term%empty_target)
      end if
      term%cushion = merge(10, 1000, term%term == jeffreys_term) * term%empty_target
    end select
  end subroutine floor_target

  elemental real(wp) function in_loss_units(this, x)
    !! A value or derivative of the objective, as one of the loss, or of its square if it is a root.
    class(problem_type), intent(in) :: this
    real(wp), intent(in) :: x

    in_loss_units = x * this%unit
    if (this%recipe%term == square_term) in_loss_units = in_loss_units * this%unit
  end function in_loss_units

  real(wp) function loss_at(this, point, mass) result(loss)
    !! The loss as a call of it would give, with the floors that the solver left out.
    !! A likelihood has no such floor, for it would hide all differences between tiny densities.
    class(problem_type), intent(inout) :: this
    type(point_type), intent(inout) :: point
    real(wp), intent(in) :: mass  !! Of the mixture
    integer :: k

    if (this%family == pointwise .and. this%traits%per_sample) then
      associate (floor => (this%formula%epsilon))
        this%formula%epsilon = this%epsilon
        call this%evaluate(point)
        this%formula%epsilon = floor
      end associate
    end if
    if (this%family /= matching) then
      loss = point%value + this%constant
    else if (.not. this%recipe%signed()) then
      associate (mixture => this%curvature)
        mixture = 0
        if (this%recipe%term == square_term) mixture = mass * this%offset
        do k = 1, this%classes
          mixture = mixture + (mass * this%unit * point%p(k)) * this%a(:this%rows, k)
        end do
        call this%recipe%compare(this%rows, mixture, this%target, loss)
      end associate
    else if (this%recipe%root) then
      loss = sqrt(point%value) * this%unit
    else
      loss = this%in_loss_units(point%value)
    end if
  end function loss_at

end module athena_py__simplex_problem
