module athena_py__simplex_objective
  !! The one form that the solver knows:
  !!
  !!     weight * sum(formula(a p, y)) + p.quadratic.p / 2 + linear.p
  !!
  !! A tall matrix is cut into sections by its height alone. Threads may share them, and their sums
  !! are added in order, so the bits do not depend on the threads.
  use, intrinsic :: iso_fortran_env, only: int64, wp => real64
  use athena_py__column_products, only: add_gram, band, lanes, mix, project, project_pair
  use athena_py__formula, only: formula_type
  implicit none (type, external)
  private
  public :: sections_for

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
    real(wp), pointer, contiguous :: a(:, :) => null()  !! Padded with zeros to whole lanes
    real(wp), pointer, contiguous :: y(:) => null()  !! Absent if the formula has no use for it
    real(wp), allocatable :: quadratic(:, :), linear(:)  !! Either may be absent
    real(wp) :: reach = huge(1.0_wp)  !! The most of a mixture that counts towards `scale`
    logical :: constant_hessian = .false.
    logical :: threaded = .false.  !! Whether threads are free to share the sections
    real(wp), pointer, contiguous :: curvature(:) => null()
      !! The formula's, at the point evaluated last. For two classes `bend` stands in for it.
    real(wp) :: bend = 0
    real(wp), pointer, contiguous :: sums(:, :) => null()
      !! For each section: the value, the gradient, its scale, and the bend
    real(wp), pointer, contiguous :: grams(:, :, :) => null()  !! For each section but the first
  contains
    procedure :: evaluate, hessian, clip_curvature, section
  end type objective_type

contains

  pure integer function sections_for(rows, classes) result(sections)
    integer(int64), intent(in) :: rows
    integer, intent(in) :: classes

    sections = 1
    if (rows < 4 * band) return
    sections = int(max(1_int64, min(rows / max(16384 / classes, 2 * band, 4 * classes), 64_int64)))
    if (sections > 2) sections = sections - mod(sections, 2)
  end function sections_for

  pure subroutine section(this, s, first, last)
    !! The rows of section s, which starts on a cache line.
    class(objective_type), intent(in) :: this
    integer, intent(in) :: s
    integer(int64), intent(out) :: first, last
    integer :: sections

    first = 1
    last = this%rows
    sections = sections_for(this%rows, this%classes)
    if (sections == 1) return
    first = lanes * (this%rows * (s - 1) / (lanes * sections)) + 1
    if (s < sections) last = lanes * (this%rows * s / (lanes * sections))
  end subroutine section

  subroutine evaluate(this, point)
    class(objective_type), intent(inout) :: this
    type(point_type), intent(inout) :: point
    integer :: sections, s

    sections = sections_for(this%rows, this%classes)
    if (this%threaded .and. sections > 1) then
      !$omp parallel do default(shared)
      do s = 1, sections
        call evaluate_section(this, s, point%p, this%sums(:, s))
      end do
    else
      do s = 1, sections
        call evaluate_section(this, s, point%p, this%sums(:, s))
      end do
    end if
    associate (n => this%classes, sums => this%sums)
      do s = 2, sections
        sums(:, 1) = sums(:, 1) + sums(:, s)
      end do
      point%value = this%weight * sums(1, 1)
      point%gradient(:) = sums(2:n + 1, 1)
      point%scale(:) = sums(n + 2:2 * n + 1, 1)
      this%bend = sums(2 * n + 2, 1)
    end associate
    if (allocated(this%quadratic)) call add_quadratic(this%quadratic, point)
    if (allocated(this%linear)) then
      point%value = point%value + dot_product(this%linear, point%p)
      point%gradient(:) = point%gradient + this%linear
      point%scale(:) = point%scale + abs(this%linear)
    end if
    point%level = dot_product(point%gradient, point%p)
    point%mean_scale = dot_product(point%scale, point%p)
  end subroutine evaluate

  subroutine evaluate_section(this, s, p, sums)
    type(objective_type), intent(in) :: this
    integer, intent(in) :: s
    real(wp), intent(in) :: p(this%classes)
    real(wp), intent(out) :: sums(2 * this%classes + 2)
    real(wp), dimension(band), target :: mixture, magnitude, values, slopes, pair_curvature
    real(wp), pointer, contiguous :: y(:), curvature(:)
    real(wp) :: total
    integer(int64) :: top, bottom, first, last
    integer :: n, i

    sums = 0
    call this%section(s, top, bottom)
    y => mixture
    curvature => pair_curvature
    do first = top, bottom, band
      last = min(first + band - 1, bottom)
      n = int(last - first + 1)
      if (associated(this%y)) y => this%y(first:last)
      if (this%classes /= 2) curvature => this%curvature(first:last)
      call mix(this%a, first, last, p, mixture, magnitude)
      call this%formula%evaluate_block(n, 1, mixture, y, this%weight, values, slopes, curvature)
      if (this%reach < huge(total)) magnitude(:n) = min(magnitude(:n), this%reach)
      if (this%classes == 2) then
        call project_pair(n, this%a(first:, 1), this%a(first:, 2), values, slopes, curvature, &
                          magnitude, sums)
        cycle
      end if
      total = 0
      !$omp simd reduction(+:total)
      do i = 1, n
        total = total + values(i)
        magnitude(i) = abs(slopes(i)) + abs(curvature(i)) * magnitude(i)
      end do
      sums(1) = sums(1) + total
      call project(this%a, first, last, slopes, magnitude, sums(2:this%classes + 1), &
                   sums(this%classes + 2:2 * this%classes + 1))
    end do
  end subroutine evaluate_section

  subroutine add_quadratic(quadratic, point)
    real(wp), intent(in), contiguous :: quadratic(:, :)
    type(point_type), intent(inout) :: point
    real(wp) :: slopes(band), magnitude(band)
    integer(int64) :: first, last

    do first = 1, size(point%p), band
      last = min(first + band - 1, size(point%p, kind=int64))
      call mix(quadratic, first, last, point%p, slopes, magnitude)
      associate (n => last - first + 1)
        point%value = point%value + 0.5_wp * dot_product(slopes(:n), point%p(first:last))
        point%gradient(first:last) = point%gradient(first:last) + slopes(:n)
        point%scale(first:last) = point%scale(first:last) + magnitude(:n)
      end associate
    end do
  end subroutine add_quadratic

  subroutine hessian(this, columns, h)
    !! The Hessian among some classes, at the point evaluated last, in the top corner of `h`.
    !! It is right for moves within the simplex.
    class(objective_type), intent(in) :: this
    integer, intent(in), contiguous :: columns(:)
    real(wp), intent(inout), contiguous :: h(:, :)
    integer :: sections, n, i, j, s

    n = size(columns)
    sections = sections_for(this%rows, this%classes)
    if (this%classes == 2) then
      h = 0
      h(n, n) = this%bend
      sections = 1
    else if (sections == 1) then
      call section_gram(this, 1, columns, h)
    else
      !$omp parallel do if(this%threaded) default(shared)
      do s = 1, sections
        if (s == 1) call section_gram(this, s, columns, h)
        if (s > 1) call section_gram(this, s, columns, this%grams(:, :, s))
      end do
    end if
    do j = 1, n
      do s = 2, sections
        h(j:n, j) = h(j:n, j) + this%grams(j:n, j, s)
      end do
      do i = j, n
        if (allocated(this%quadratic)) h(i, j) = h(i, j) + this%quadratic(columns(i), columns(j))
        h(j, i) = h(i, j)
      end do
    end do
  end subroutine hessian

  logical function clip_curvature(this) result(changed)
    !! Makes the Hessian of a loss that is not convex positive semidefinite.
    class(objective_type), intent(inout) :: this

    changed = this%classes /= 2
    if (changed) changed = any(this%curvature(:this%rows) < 0)
    if (changed) this%curvature(:this%rows) = max(this%curvature(:this%rows), 0.0_wp)
  end function clip_curvature

  subroutine section_gram(this, s, columns, gram)
    type(objective_type), intent(in) :: this
    integer, intent(in) :: s
    integer, intent(in), contiguous :: columns(:)
    real(wp), intent(inout), contiguous :: gram(:, :)
    integer(int64) :: top, bottom, first, last

    gram(:, :size(columns)) = 0
    call this%section(s, top, bottom)
    do first = top, bottom, band
      last = min(first + band - 1, bottom)
      call add_gram(this%a, first, last, this%curvature(first:last), columns, gram)
    end do
  end subroutine section_gram

  pure real(wp) function relative_gap(this) result(gap)
    !! The duality gap, max(level - gradient), with each class measured in its own unit.
    !! It is 1 if the objective has overflowed.
    class(point_type), intent(in) :: this

    gap = maxval((this%level - this%gradient) / (this%scale + this%mean_scale + tiny(gap)))
    if (.not. abs(this%value) + this%mean_scale <= huge(gap)) gap = 1
  end function relative_gap

end module athena_py__simplex_objective
