module athena_py__matching_losses
  !! Losses between two distributions. To `compute`, each sample is one pair of them.
  use, intrinsic :: iso_fortran_env, only: int64, real32, wp => real64
  use athena_py__base_loss, only: base_loss_type
  use athena_py__divergence, only: affinity_term, bin_floor, divergence_type, hellinger_term, &
    jeffreys_term, probsymm_term, square_term, topsoe_term, unknown_term
  use athena_py__formula, only: any_real, non_negative, not_a_number, traits_type
  use athena_py__sums, only: total
  implicit none (type, external)
  private

  ! Floor under an entry that is to be normalised. A negative entry this small counts as rounding.
  real(wp), parameter, public :: mass_floor = 1.0e-12_wp
  integer, parameter :: piece = 256

  type, public :: recipe_type
    !! How a loss is put together: floor both sides, normalise, add up the terms, take the root.
    integer :: term = square_term
    logical :: normalize = .false., root = .false.
    real(wp) :: mixture_floor = -huge(1.0_wp), target_floor = -huge(1.0_wp)
  contains
    procedure :: compare, signed
  end type recipe_type

  type, public, abstract, extends(base_loss_type) :: matching_loss_type
  contains
    procedure(recipe_interface), deferred :: recipe
    procedure :: evaluate, evaluate_block32, evaluate_block64, traits
  end type matching_loss_type

  abstract interface
    pure type(recipe_type) function recipe_interface(this)
      import :: matching_loss_type, recipe_type
      implicit none (type, external)
      class(matching_loss_type), intent(in) :: this
    end function recipe_interface
  end interface

  type, public, extends(matching_loss_type) :: distance_loss_type
    character(len=16) :: distance = "hellinger"
      !! Or "topsoe", "probsymm", "jeffreys", "sqEuclidean" or "euclidean"
    logical :: normalize = .true.
  contains
    procedure :: recipe => distance_recipe
  end type distance_loss_type
  interface distance_loss_type
    module procedure new_distance
  end interface distance_loss_type

  type, public, extends(matching_loss_type) :: least_squares_loss_type
  contains
    procedure :: recipe => least_squares_recipe
  end type least_squares_loss_type
  interface least_squares_loss_type
    module procedure new_least_squares
  end interface least_squares_loss_type

  type, public, extends(matching_loss_type) :: hellinger_surrogate_loss_type
    logical :: normalize = .true.
  contains
    procedure :: recipe => surrogate_recipe
  end type hellinger_surrogate_loss_type
  interface hellinger_surrogate_loss_type
    module procedure new_surrogate
  end interface hellinger_surrogate_loss_type

contains

  pure type(distance_loss_type) function new_distance(distance, normalize) result(loss)
    character(len=*), intent(in), optional :: distance
    logical, intent(in), optional :: normalize

    if (present(distance)) loss%distance = distance
    if (present(normalize)) loss%normalize = normalize
    loss%name = "distance"
  end function new_distance

  pure type(least_squares_loss_type) function new_least_squares() result(loss)
    loss%name = "least_squares"
  end function new_least_squares

  pure type(hellinger_surrogate_loss_type) function new_surrogate(normalize) result(loss)
    logical, intent(in), optional :: normalize

    if (present(normalize)) loss%normalize = normalize
    loss%name = "hellinger_surrogate"
  end function new_surrogate

  pure type(recipe_type) function distance_recipe(this) result(recipe)
    class(distance_loss_type), intent(in) :: this

    select case (this%distance)
    case ("hellinger")
      recipe = recipe_type(hellinger_term, root=.true.)
    case ("topsoe")
      recipe = recipe_type(topsoe_term)
    case ("probsymm")
      recipe = recipe_type(probsymm_term)
    case ("jeffreys")
      recipe = recipe_type(jeffreys_term)
    case ("sqEuclidean")
      recipe = recipe_type(square_term)
    case ("euclidean")
      recipe = recipe_type(square_term, root=.true.)
    case default
      recipe = recipe_type(unknown_term)
    end select
    recipe%normalize = this%normalize
    if (.not. recipe%signed()) recipe%mixture_floor = merge(mass_floor, bin_floor, this%normalize)
    recipe%target_floor = recipe%mixture_floor
  end function distance_recipe

  pure type(recipe_type) function least_squares_recipe(this) result(recipe)
    class(least_squares_loss_type), intent(in) :: this

    recipe = recipe_type(square_term)
  end function least_squares_recipe

  pure type(recipe_type) function surrogate_recipe(this) result(recipe)
    class(hellinger_surrogate_loss_type), intent(in) :: this

    recipe = recipe_type(affinity_term, this%normalize, mixture_floor=mass_floor, &
                         target_floor=merge(mass_floor, 0.0_wp, this%normalize))
  end function surrogate_recipe

  pure logical function signed(this)
    !! Whether negative entries have a meaning.
    class(recipe_type), intent(in) :: this

    signed = this%term == square_term .and. .not. this%normalize
  end function signed

  pure type(traits_type) function traits(this)
    class(matching_loss_type), intent(in) :: this
    type(recipe_type) :: recipe
    integer :: domain

    recipe = this%recipe()
    domain = merge(any_real, non_negative, recipe%signed())
    traits = traits_type(recipe%term /= unknown_term, domain, domain, per_sample=.true., &
                         coupled=.true.)
  end function traits

  subroutine compare(this, n, mixture, target, value, slope, curvature)
    !! The loss of one pair, and its derivatives in `mixture`, which pass through the floors.
    !! The value is not finite if an entry is outside the domain.
    class(recipe_type), intent(in) :: this
    integer(int64), intent(in) :: n
    real(wp), intent(in) :: mixture(n), target(n)
    real(wp), intent(out) :: value
    real(wp), intent(out), optional, target :: slope(n), curvature(n)
    type(divergence_type) :: terms
    real(wp) :: m(piece), q(piece), values(piece), shrink(2), least, along, bend
    real(wp), pointer, contiguous :: slopes(:), curvatures(:)
    integer(int64) :: first, last
    integer :: count

    terms%term = this%term
    shrink = 1
    if (.not. this%signed()) shrink = [inverse_mass(n, mixture), inverse_mass(n, target)]
    if (.not. this%normalize) shrink = merge(1.0_wp, shrink, shrink > 0)
    least = merge(bin_floor, -huge(least), this%term /= square_term .and. this%target_floor > 0)
    nullify(slopes, curvatures)
    value = 0
    along = 0
    bend = 0
    do first = 1, n, piece
      last = min(first + piece - 1, n)
      count = int(last - first + 1)
      if (present(slope)) slopes => slope(first:last)
      if (present(curvature)) curvatures => curvature(first:last)
      m(:count) = at_least(shrink(1) * at_least(mixture(first:last), this%mixture_floor), least)
      q(:count) = at_least(shrink(2) * at_least(target(first:last), this%target_floor), least)
      call terms%evaluate_block(count, 1, m, q, 1.0_wp, values, slopes, curvatures)
      value = value + total(count, values)
      if (.not. (present(slope) .and. this%normalize)) cycle
      values(:count) = m(:count) * slopes
      along = along + total(count, values)
      if (.not. present(curvature)) cycle
      bend = bend + sum(m(:count)**2 * curvatures)
      curvatures = curvatures * (1 - 2 * m(:count))
    end do
    if (this%normalize .and. present(slope)) then
      slope = shrink(1) * (slope - along)
      if (present(curvature)) curvature = shrink(1) * (shrink(1) * (curvature + bend) - 2 * slope)
    end if
    if (this%root) then
      value = sqrt(value)
      ! An exact match is a kink, where the slope is taken to be 0.
      associate (factor => merge(0.0_wp, 0.5_wp / max(value, tiny(value)), value == 0))
        if (present(slope)) slope = factor * slope
        if (present(curvature)) curvature = factor * (curvature - 2 * slope**2)
      end associate
    end if
  end subroutine compare

  pure real(wp) function inverse_mass(n, x)
    !! One over the sum of the floored entries, or NaN if one is negative or not finite.
    integer(int64), intent(in) :: n
    real(wp), intent(in) :: x(n)
    real(wp) :: mass, part
    integer(int64) :: first, i

    mass = 0
    do first = 1, n, 16 * piece
      part = 0
      !$omp simd reduction(+:part)
      do i = first, min(first + 16 * piece - 1, n)
        part = part + merge(not_a_number, at_least(x(i), mass_floor), x(i) < -mass_floor)
      end do
      mass = mass + part
    end do
    inverse_mass = merge(1 / mass, not_a_number, mass <= huge(mass))
  end function inverse_mass

  elemental real(wp) function at_least(x, bound)
    !! Unlike max, it keeps a NaN, and it keeps an infinity from being taken for a number.
    real(wp), intent(in) :: x, bound

    at_least = merge(bound, x, x < bound .and. x >= -huge(x))
  end function at_least

  subroutine evaluate(this, predicted, expected, value, slope, curvature)
    !! Takes its arguments as one sample.
    class(matching_loss_type), intent(in) :: this
    real(wp), intent(in) :: predicted(:), expected(:)
    real(wp), intent(out) :: value(:), slope(:), curvature(:)

    call evaluate_block64(this, size(value), size(value), predicted, expected, 1.0_wp, value, &
                          slope, curvature)
  end subroutine evaluate

  subroutine evaluate_block64(this, n, width, predicted, expected, scale, value, slope, curvature)
    !! A sample's first element carries its whole value.
    class(matching_loss_type), intent(in) :: this
    integer, intent(in) :: n, width
    real(wp), intent(in) :: predicted(n), expected(n), scale
    real(wp), intent(out) :: value(n)
    real(wp), intent(out), optional :: slope(n), curvature(n)
    type(recipe_type) :: recipe
    integer :: i

    recipe = this%recipe()
    value = 0
    associate (bins => int(width, int64))
      do i = 1, n, width
        if (present(curvature)) then
          call recipe%compare(bins, predicted(i:), expected(i:), value(i), slope(i:), curvature(i:))
        else if (present(slope)) then
          call recipe%compare(bins, predicted(i:), expected(i:), value(i), slope(i:))
        else
          call recipe%compare(bins, predicted(i:), expected(i:), value(i))
        end if
      end do
    end associate
    if (present(slope)) slope = scale * slope
    if (present(curvature)) curvature = scale * curvature
  end subroutine evaluate_block64

  subroutine evaluate_block32(this, n, width, predicted, expected, scale, value, slope, curvature)
    !! In real64, since the floors are far below the resolution of real32.
    class(matching_loss_type), intent(in) :: this
    integer, intent(in) :: n, width
    real(real32), intent(in) :: predicted(n), expected(n), scale
    real(real32), intent(out) :: value(n)
    real(real32), intent(out), optional :: slope(n), curvature(n)
    real(wp), allocatable :: m(:), q(:), values(:), slopes(:), curvatures(:)

    allocate(m(n), q(n), values(n))
    if (present(slope)) allocate(slopes(n))
    if (present(curvature)) allocate(curvatures(n))
    m = predicted
    q = expected
    call evaluate_block64(this, n, width, m, q, real(scale, wp), values, slopes, curvatures)
    value = real(values, real32)
    if (present(slope)) slope = real(slopes, real32)
    if (present(curvature)) curvature = real(curvatures, real32)
  end subroutine evaluate_block32

end module athena_py__matching_losses
