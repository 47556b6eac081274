module athena_py__formula
  !! What a loss must supply, and all that the shared loops know of it.
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  implicit none (type, external)
  private
  public :: formula_type, traits_type, real_value, is_positive, through_evaluate

  ! Not from ieee_arithmetic, whose users may pay to save the floating-point state in each call.
  real(real64), parameter, public :: not_a_number = &
    transfer(int(z"7FF8000000000000", int64), 1.0_real64)

  ! Domains. NaN belongs to each, since it must reach the result.
  integer, parameter, public :: any_real = 0, unit_interval = 1, non_negative = 2, positive = 3
  integer, parameter, public :: zero_or_one = 4

  type :: traits_type
    logical :: valid = .true.  !! Whether the loss's parameters are in range
    integer :: predicted_domain = any_real
    integer :: expected_domain = any_real
    logical :: per_sample = .false.
      !! A sample's elements are classes: they are summed, the mean is over samples, and labels may
      !! stand for one-hot targets. Unless `coupled`, a class whose target is 0 must cost nothing.
    logical :: coupled = .false.  !! An element's slope depends on its whole sample, as in softmax
    logical :: costly = .false.  !! Takes logarithms or the like, so that threads pay sooner
  end type traits_type

  type, abstract :: formula_type
    character(len=32) :: name = "custom"
    real(real64) :: epsilon = 1.0e-10_real64  !! Floor under a probability in a log or denominator
  contains
    procedure(evaluate_interface), deferred :: evaluate
    procedure :: traits
    procedure :: evaluate_block32, evaluate_block64
    generic :: evaluate_block => evaluate_block32, evaluate_block64
    procedure :: sum_block32, sum_block64
    generic :: sum_block => sum_block32, sum_block64
    procedure :: evaluate_labels32, evaluate_labels64
    generic :: evaluate_labels => evaluate_labels32, evaluate_labels64
  end type formula_type

  abstract interface
    subroutine evaluate_interface(this, predicted, expected, value, slope, curvature)
      !! Each element's loss and its first two derivatives in `predicted`. Threads call it at once.
      import :: formula_type, real64
      implicit none (type, external)
      class(formula_type), intent(in) :: this
      real(real64), intent(in) :: predicted(:), expected(:)
      real(real64), intent(out) :: value(:), slope(:), curvature(:)
    end subroutine evaluate_interface
  end interface

  interface through_evaluate
    !! `evaluate_block` as any type has it, for one that overrides a built-in loss's `evaluate`.
    module procedure evaluate_block32, evaluate_block64
  end interface through_evaluate

  ! Elements for each call of `evaluate`: few, so that its outputs never leave the fastest cache.
  integer, parameter :: piece = 256

contains

  pure type(traits_type) function traits(this)
    class(formula_type), intent(in) :: this

    traits = traits_type()
  end function traits

  subroutine evaluate_block64(this, n, width, predicted, expected, scale, value, slope, curvature)
    !! `evaluate`, with the derivatives optional and times `scale`; `curvature` needs `slope`.
    !! Built-in losses override both kinds, to skip what is not asked for.
    class(formula_type), intent(in) :: this
    integer, intent(in) :: n
    integer, intent(in) :: width  !! Elements in a sample; matters only to a coupled loss
    real(real64), intent(in) :: predicted(n), expected(n), scale
    real(real64), intent(out) :: value(n)
    real(real64), intent(out), optional :: slope(n), curvature(n)
    real(real64) :: slopes(piece), curvatures(piece)
    integer :: first, last, m

    do first = 1, n, piece
      last = min(first + piece - 1, n)
      m = last - first + 1
      call this%evaluate(predicted(first:last), expected(first:last), value(first:last), &
                         slopes(:m), curvatures(:m))
      if (present(slope)) slope(first:last) = scale * slopes(:m)
      if (present(curvature)) curvature(first:last) = scale * curvatures(:m)
    end do
  end subroutine evaluate_block64

  subroutine evaluate_block32(this, n, width, predicted, expected, scale, value, slope, curvature)
    class(formula_type), intent(in) :: this
    integer, intent(in) :: n, width
    real(real32), intent(in) :: predicted(n), expected(n), scale
    real(real32), intent(out) :: value(n)
    real(real32), intent(out), optional :: slope(n), curvature(n)
    real(real64), dimension(piece) :: p, y, values, slopes, curvatures
    integer :: first, last, m

    do first = 1, n, piece
      last = min(first + piece - 1, n)
      m = last - first + 1
      p(:m) = predicted(first:last)
      y(:m) = expected(first:last)
      call this%evaluate(p(:m), y(:m), values(:m), slopes(:m), curvatures(:m))
      value(first:last) = real(values(:m), real32)
      if (present(slope)) slope(first:last) = real(scale * slopes(:m), real32)
      if (present(curvature)) curvature(first:last) = real(scale * curvatures(:m), real32)
    end do
  end subroutine evaluate_block32

  subroutine sum_block64(this, n, predicted, expected, scale, total, slope)
    !! A chance to sum the values as they are made, and not store them. Unless `total` is finite,
    !! the caller starts again with `evaluate_block`.
    class(formula_type), intent(in) :: this
    integer, intent(in) :: n
    real(real64), intent(in) :: predicted(n), expected(n), scale
    real(real64), intent(out) :: total
    real(real64), intent(inout), optional :: slope(n)

    total = not_a_number
  end subroutine sum_block64

  subroutine sum_block32(this, n, predicted, expected, scale, total, slope)
    class(formula_type), intent(in) :: this
    integer, intent(in) :: n
    real(real32), intent(in) :: predicted(n), expected(n), scale
    real(real64), intent(out) :: total
    real(real32), intent(inout), optional :: slope(n)

    total = not_a_number
  end subroutine sum_block32

  subroutine evaluate_labels64(this, width, samples, predicted, classes, scale, done, value, slope)
    !! A chance for a coupled loss to take labels as they are, and not as one-hot targets.
    class(formula_type), intent(in) :: this
    integer, intent(in) :: width, samples, classes(samples)
    real(real64), intent(in) :: predicted(width * samples), scale
    logical, intent(out) :: done
    real(real64), intent(inout) :: value(samples)
    real(real64), intent(inout), optional :: slope(width * samples)

    done = .false.
  end subroutine evaluate_labels64

  subroutine evaluate_labels32(this, width, samples, predicted, classes, scale, done, value, slope)
    class(formula_type), intent(in) :: this
    integer, intent(in) :: width, samples, classes(samples)
    real(real32), intent(in) :: predicted(width * samples), scale
    logical, intent(out) :: done
    real(real32), intent(inout) :: value(samples)
    real(real32), intent(inout), optional :: slope(width * samples)

    done = .false.
  end subroutine evaluate_labels32

  pure real(real64) function real_value(number)
    !! A constructor's argument of any usual kind. NaN, which no loss accepts, if it is no number.
    class(*), intent(in) :: number

    select type (number)
    type is (real(real64))
      real_value = number
    type is (real(real32))
      real_value = number
    type is (integer)
      real_value = number
    class default
      real_value = not_a_number
    end select
  end function real_value

  elemental logical function is_positive(number)
    !! Above zero, and finite.
    real(real64), intent(in) :: number

    is_positive = number > 0 .and. number <= huge(number)
  end function is_positive

end module athena_py__formula
