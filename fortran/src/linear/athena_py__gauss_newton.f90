module athena_py__gauss_newton
  !! A step for a nonlinear model. Each row's loss is replaced by the parabola that has its slope
  !! and bends at least as much; their sum is |R step + c|**2 / 2, plus a constant.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__cholesky, only: invert
  use athena_py__sums, only: inner_product
  implicit none (type, external)
  private
  public :: triangulate, solve_triangle, solve_damped, measure

  integer, parameter :: block_rows = 256
  real(real64), parameter :: least_stiffness = 1.0e-300_real64
  real(real64), parameter :: least_damping = 1.0e-28_real64  !! Keeps a singular step finite

contains

  subroutine triangulate(n, k, jacobian, values, y, weights, slopes, curvatures, triangle, &
                         stiffest, squared_slopes, squared_values)
    !! By Householder reflections, a block of rows at a time.
    integer(int64), intent(in) :: n
    integer, intent(in) :: k
    real(real64), intent(in) :: jacobian(n, k)
    real(real64), intent(in), dimension(n) :: values, y, weights, slopes, curvatures
    real(real64), intent(out) :: triangle(k + 1, k)  !! Each column is a row of [R, c]
    real(real64), intent(out) :: stiffest  !! Of the parabolas
    real(real64), intent(out) :: squared_slopes, squared_values  !! The latter times the stiffness
    real(real64), allocatable :: columns(:, :)
    real(real64), dimension(block_rows) :: stiffness, root
    integer(int64) :: first, last
    integer :: m, j

    allocate(columns(min(n, int(block_rows, int64)), k + 1))
    triangle = 0
    stiffest = 0
    squared_slopes = 0
    squared_values = 0
    do first = 1, n, block_rows
      last = min(first + block_rows - 1, n)
      m = int(last - first + 1)
      associate (s => stiffness(:m), r => root(:m), w => weights(first:last), &
                 slope => slopes(first:last), value => values(first:last))
        s = larger(slope / (value - y(first:last)), larger(curvatures(first:last), least_stiffness))
        stiffest = max(stiffest, maxval(s))
        r = w * slope
        squared_slopes = squared_slopes + inner_product(r, slope)
        r = sqrt(w * s)
        columns(:m, 1) = r * value
        squared_values = squared_values + inner_product(columns(:m, 1), columns(:m, 1))
        do j = 1, k
          columns(:m, j) = r * jacobian(first:last, j)
        end do
        columns(:m, k + 1) = r * (slope / s)
      end associate
      call reflect(m, columns, triangle)
    end do
    if (.not. all(abs(triangle) <= huge(triangle))) triangle = 0
  end subroutine triangulate

  elemental real(real64) function larger(x, bound)
    !! The bound, if x is NaN.
    real(real64), intent(in) :: x, bound

    larger = merge(x, bound, x > bound)
  end function larger

  subroutine reflect(m, columns, triangle)
    !! Takes the first m rows of `columns` into the triangle.
    integer, intent(in) :: m
    real(real64), intent(inout), contiguous :: columns(:, :), triangle(:, :)
    real(real64) :: below, diagonal, share, unit
    integer :: i, j, l

    do j = 1, size(triangle, 2)
      ! The squares of a column in extreme units would overflow, or vanish.
      below = inner_product(columns(:m, j), columns(:m, j))
      unit = 1
      if (.not. (below > 1.0e-200_real64 .and. below < 1.0e200_real64)) then
        unit = max(maxval(abs(columns(:m, j))), tiny(unit))
        below = sum((columns(:m, j) / unit)**2)
      end if
      if (below == 0) cycle
      diagonal = -sign(hypot(triangle(j, j), unit * sqrt(below)), triangle(j, j))
      columns(:m, j) = columns(:m, j) * (1 / (triangle(j, j) - diagonal))
      do l = j + 1, size(triangle, 1)
        share = (triangle(l, j) + inner_product(columns(:m, j), columns(:m, l))) &
                * (1 - triangle(j, j) / diagonal)
        triangle(l, j) = triangle(l, j) - share
        !GCC$ ivdep
        do i = 1, m
          columns(i, l) = columns(i, l) - share * columns(i, j)
        end do
      end do
      triangle(j, j) = diagonal
    end do
  end subroutine reflect

  subroutine solve_triangle(k, triangle, params, inverse, step, gain, reach, condition)
    integer, intent(in) :: k
    real(real64), intent(in) :: triangle(k + 1, k), params(k)
    real(real64), intent(out) :: inverse(k, k)  !! Each column is a row of R's inverse
    real(real64), intent(out) :: step(k)
    real(real64), intent(out) :: gain, reach  !! The sizes of c, and of R times each parameter
    real(real64), intent(out) :: condition  !! At least 1 / least singular value, with unit columns
    real(real64) :: lengths(k)
    integer :: j

    call invert(k, triangle(:k, :), inverse)
    inverse = transpose(inverse)
    lengths = column_lengths(k, triangle)
    do j = 1, k
      step(j) = -sum(inverse(j:, j) * triangle(k + 1, j:))
    end do
    gain = norm2(triangle(k + 1, :))
    reach = norm2(lengths * params)
    condition = sqrt(sum([(sum((lengths(j) * inverse(j:, j))**2), j=1, k)]))
  end subroutine solve_triangle

  subroutine solve_damped(k, triangle, radius, damped, step)
    !! Marquardt's step, with just enough damping to be about `radius` long (More, 1978).
    integer, intent(in) :: k
    real(real64), intent(in) :: triangle(k + 1, k), radius
    real(real64), intent(out) :: damped(k + 1, k)  !! The triangle whose undamped step that is
    real(real64), intent(out) :: step(k)
    real(real64), allocatable :: rows(:, :)
    real(real64) :: damping, length, lengths(k), turned(k)
    integer :: j, round

    allocate(rows(k, k + 1))
    lengths = column_lengths(k, triangle)
    damping = least_damping
    do round = 1, 30
      damped = triangle
      rows = 0
      do j = 1, k
        rows(j, j) = merge(sqrt(damping) * lengths(j), 1.0_real64, lengths(j) > 0)
      end do
      call reflect(k, rows, damped)
      do j = k, 1, -1
        step(j) = -(damped(k + 1, j) + sum(damped(j + 1:k, j) * step(j + 1:))) / damped(j, j)
      end do
      length = norm2(lengths * step)
      if (.not. length > 1.1_real64 * radius) exit
      ! Newton's method on 1 / length, which is concave in the damping and so never overshoots.
      do j = 1, k
        turned(j) = (lengths(j) * (lengths(j) * step(j) / length) &
                     - sum(damped(j, :j - 1) * turned(:j - 1))) / damped(j, j)
      end do
      damping = damping + (length / radius - 1) / sum(turned**2)
    end do
  end subroutine solve_damped

  subroutine measure(k, triangle, step, length, fall)
    integer, intent(in) :: k
    real(real64), intent(in) :: triangle(k + 1, k), step(k)
    real(real64), intent(out) :: length  !! With each parameter in units of its own effect
    real(real64), intent(out) :: fall  !! In the sum of the parabolas
    integer :: j

    length = norm2(column_lengths(k, triangle) * step)
    fall = 0
    do j = 1, k
      associate (moved => sum(triangle(j:k, j) * step(j:)))
        fall = fall - moved * (triangle(k + 1, j) + moved / 2)
      end associate
    end do
  end subroutine measure

  pure function column_lengths(k, triangle) result(lengths)
    integer, intent(in) :: k
    real(real64), intent(in) :: triangle(k + 1, k)
    real(real64) :: lengths(k)
    integer :: j

    lengths = [(norm2(triangle(j, :j)), j=1, k)]
  end function column_lengths

end module athena_py__gauss_newton
