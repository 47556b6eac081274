module athena_py__simplex_objective
  !! The one form that the solver knows:
  !!
  !!     weight * sum(formula(a p, y)) + p.quadratic.p / 2 + linear.p
  use, intrinsic :: iso_fortran_env, only: int64, wp => real64
  use athena_py__column_products, only: add_gram, band, mix, project
  use athena_py__formula, only: formula_type
  implicit none (type, external)
  private

  type, public :: point_type
    !! A prevalence, and the objective there.
    real(wp), allocatable :: p(:), gradient(:)
    real(wp), allocatable :: scale(:)
      !! The size of the terms that make up each entry of the gradient: its natural unit.
    real(wp) :: value = 0
    real(wp) :: level = 0, mean_scale = 0  !! gradient.p and scale.p
  contains
    procedure :: relative_gap
  end type point_type

  type, public :: objective_type
    integer :: classes = 0
    integer(int64) :: rows = 0
    class(formula_type), allocatable :: formula
    real(wp) :: weight = 1
    real(wp), pointer, contiguous :: a(:, :) => null()  !! May have more than `rows` rows
    real(wp), allocatable :: y(:)
    real(wp), allocatable :: curvature(:)  !! The formula's, at the point evaluated last
    real(wp), allocatable :: quadratic(:, :), linear(:)  !! Either may be absent
    logical :: constant_hessian = .false.
  contains
    procedure :: evaluate, hessian
  end type objective_type

contains

  subroutine evaluate(this, point)
    class(objective_type), intent(inout) :: this
    type(point_type), intent(inout) :: point
    real(wp), dimension(band) :: mixture, magnitude, values, slopes
    real(wp) :: total
    integer(int64) :: first, stride
    integer :: n, i, k

    point%value = 0
    point%gradient = 0
    point%scale = 0
    do first = 1, this%rows, band
      n = int(min(this%rows - first + 1, int(band, int64)))
      stride = size(this%a, 1, int64)
      call evaluate_band(this%a, this%y(first:), this%curvature(first:))
    end do
    if (allocated(this%quadratic)) then
      do first = 1, this%classes, band
        n = int(min(this%classes - first + 1, int(band, int64)))
        stride = this%classes
        call mix(n, stride, this%classes, this%quadratic(first, 1), point%p, mixture, magnitude)
        do i = 1, n
          k = int(first) + i - 1
          point%value = point%value + 0.5_wp * mixture(i) * point%p(k)
          point%gradient(k) = point%gradient(k) + mixture(i)
          point%scale(k) = point%scale(k) + magnitude(i)
        end do
      end do
    end if
    if (allocated(this%linear)) then
      point%value = point%value + dot_product(this%linear, point%p)
      point%gradient = point%gradient + this%linear
      point%scale = point%scale + abs(this%linear)
    end if
    point%level = dot_product(point%gradient, point%p)
    point%mean_scale = dot_product(point%scale, point%p)

  contains

    subroutine evaluate_band(a, y, curvature)
      real(wp), intent(in) :: a(stride, this%classes), y(n)
      real(wp), intent(out) :: curvature(n)

      call mix(n, stride, this%classes, a(first, 1), point%p, mixture, magnitude)
      call this%formula%evaluate_block(n, 1, mixture, y, this%weight, values, slopes, curvature)
      total = 0
      !$omp simd reduction(+:total)
      do i = 1, n
        total = total + values(i)
        magnitude(i) = abs(slopes(i)) + abs(curvature(i)) * magnitude(i)
      end do
      point%value = point%value + this%weight * total
      call project(n, stride, this%classes, a(first, 1), slopes, magnitude, point%gradient, &
                   point%scale)
    end subroutine evaluate_band

  end subroutine evaluate

  subroutine hessian(this, columns, h)
    !! The Hessian among some classes, at the point evaluated last, in the top corner of `h`.
    class(objective_type), intent(in) :: this
    integer, intent(in), contiguous :: columns(:)
    real(wp), intent(inout), contiguous :: h(:, :)
    integer :: n, j

    n = size(columns)
    do j = 1, n
      h(:n, j) = 0
      if (allocated(this%quadratic)) h(j:n, j) = this%quadratic(columns(j:), columns(j))
    end do
    if (this%rows > 0) call add_bands(size(this%a, 1, int64), this%a)
    do j = 1, n - 1
      h(j, j + 1:n) = h(j + 1:n, j)
    end do

  contains

    subroutine add_bands(stride, a)
      integer(int64), intent(in) :: stride
      real(wp), intent(in) :: a(stride, this%classes)
      integer(int64) :: first

      do first = 1, this%rows, band
        call add_gram(int(min(this%rows - first + 1, int(band, int64))), stride, a(first, 1), &
                      this%curvature(first:), columns, h)
      end do
    end subroutine add_bands

  end subroutine hessian

  pure real(wp) function relative_gap(this) result(gap)
    !! The duality gap, max(level - gradient), with each class measured in its own unit.
    !! It is 1 if the objective has overflowed.
    class(point_type), intent(in) :: this
    integer :: k

    gap = 0
    !$omp simd reduction(max:gap)
    do k = 1, size(this%p)
      gap = max(gap, (this%level - this%gradient(k)) &
                / (this%scale(k) + this%mean_scale + tiny(gap)))
    end do
    if (.not. abs(this%value) + this%mean_scale <= huge(gap)) gap = 1
  end function relative_gap

end module athena_py__simplex_objective
