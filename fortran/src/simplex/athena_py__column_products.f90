module athena_py__column_products
  !! Products with a band of rows of a tall matrix, which has one column for each class.
  !! Loops run down the columns, so that they vectorise even for two classes.
  use, intrinsic :: iso_fortran_env, only: int64, wp => real64
  implicit none (type, external)
  private
  public :: mix, project, add_gram

  integer, parameter, public :: band = 512  !! The most rows in a call

contains

  pure subroutine mix(n, stride, classes, a, p, mixture, magnitude)
    !! mixture = a p and magnitude = abs(a) p, for p >= 0.
    integer, intent(in) :: n, classes
    integer(int64), intent(in) :: stride
    ! allow(assumed-size)
    real(wp), intent(in) :: a(stride, *), p(classes)
    real(wp), intent(out) :: mixture(n), magnitude(n)
    integer :: held(4), count, i, k

    mixture = 0
    magnitude = 0
    count = 0
    do k = 1, classes
      if (p(k) == 0) cycle
      count = count + 1
      held(count) = k
      if (count < 4) cycle
      count = 0
      associate (k1 => held(1), k2 => held(2), k3 => held(3))
        do i = 1, n
          mixture(i) = mixture(i) + p(k1) * a(i, k1) + p(k2) * a(i, k2) + p(k3) * a(i, k3) &
            + p(k) * a(i, k)
          magnitude(i) = magnitude(i) + p(k1) * abs(a(i, k1)) + p(k2) * abs(a(i, k2)) &
            + p(k3) * abs(a(i, k3)) + p(k) * abs(a(i, k))
        end do
      end associate
    end do
    do k = 1, count
      do i = 1, n
        mixture(i) = mixture(i) + p(held(k)) * a(i, held(k))
        magnitude(i) = magnitude(i) + p(held(k)) * abs(a(i, held(k)))
      end do
    end do
  end subroutine mix

  pure subroutine project(n, stride, classes, a, x, y, ax, ay)
    !! Adds transpose(a) x to ax, and transpose(abs(a)) y to ay.
    integer, intent(in) :: n, classes
    integer(int64), intent(in) :: stride
    ! allow(assumed-size)
    real(wp), intent(in) :: a(stride, *), x(n), y(n)
    real(wp), intent(inout) :: ax(classes), ay(classes)
    real(wp) :: x1, x2, y1, y2
    integer :: i, k1, k2

    do k1 = 1, classes, 2
      k2 = min(k1 + 1, classes)
      x1 = 0
      x2 = 0
      y1 = 0
      y2 = 0
      !$omp simd reduction(+:x1, x2, y1, y2)
      do i = 1, n
        x1 = x1 + a(i, k1) * x(i)
        x2 = x2 + a(i, k2) * x(i)
        y1 = y1 + abs(a(i, k1)) * y(i)
        y2 = y2 + abs(a(i, k2)) * y(i)
      end do
      ax(k1) = ax(k1) + x1
      ay(k1) = ay(k1) + y1
      if (k2 == k1) exit
      ax(k2) = ax(k2) + x2
      ay(k2) = ay(k2) + y2
    end do
  end subroutine project

  pure subroutine add_gram(n, stride, a, weight, columns, gram)
    !! Adds transpose(b) diag(weight) b, where b = a(:, columns), to the lower triangle of gram.
    integer, intent(in) :: n
    integer(int64), intent(in) :: stride
    ! allow(assumed-size)
    real(wp), intent(in) :: a(stride, *), weight(n)
    integer, intent(in), contiguous :: columns(:)
    real(wp), intent(inout), contiguous :: gram(:, :)
    real(wp) :: s(4, 4)
    integer :: i, j, count, rows, cols, left(4), right(4)

    count = size(columns)
    do j = 1, count, 4
      cols = min(4, count - j + 1)
      right = columns(min(j + [0, 1, 2, 3], count))
      do i = j, count, 4
        rows = min(4, count - i + 1)
        left = columns(min(i + [0, 1, 2, 3], count))
        if (rows > 2) then
          call gram_4x4(n, stride, a, weight, left, right, s)
        else
          call gram_2x2(n, stride, a, weight, left, right(1:2), s(:, 1:2))
          if (cols > 2) call gram_2x2(n, stride, a, weight, left, right(3:4), s(:, 3:4))
        end if
        associate (part => gram(i:i + rows - 1, j:j + cols - 1))
          part = part + s(:rows, :cols)
        end associate
      end do
    end do
  end subroutine add_gram

  pure subroutine gram_4x4(n, stride, a, weight, left, right, s)
    !! Sixteen sums at once, in scalars so that they stay in registers.
    integer, intent(in) :: n, left(4), right(4)
    integer(int64), intent(in) :: stride
    ! allow(assumed-size)
    real(wp), intent(in) :: a(stride, *), weight(n)
    real(wp), intent(out) :: s(4, 4)
    real(wp) :: s11, s21, s31, s41, s12, s22, s32, s42, s13, s23, s33, s43, s14, s24, s34, s44
    real(wp) :: x1, x2, x3, x4, y
    integer :: i

    s11 = 0; s21 = 0; s31 = 0; s41 = 0; s12 = 0; s22 = 0; s32 = 0; s42 = 0
    s13 = 0; s23 = 0; s33 = 0; s43 = 0; s14 = 0; s24 = 0; s34 = 0; s44 = 0
    !$omp simd reduction(+:s11, s21, s31, s41, s12, s22, s32, s42) &
    !$omp reduction(+:s13, s23, s33, s43, s14, s24, s34, s44) private(x1, x2, x3, x4, y)
    do i = 1, n
      x1 = a(i, left(1)); x2 = a(i, left(2)); x3 = a(i, left(3)); x4 = a(i, left(4))
      y = weight(i) * a(i, right(1))
      s11 = s11 + x1 * y; s21 = s21 + x2 * y; s31 = s31 + x3 * y; s41 = s41 + x4 * y
      y = weight(i) * a(i, right(2))
      s12 = s12 + x1 * y; s22 = s22 + x2 * y; s32 = s32 + x3 * y; s42 = s42 + x4 * y
      y = weight(i) * a(i, right(3))
      s13 = s13 + x1 * y; s23 = s23 + x2 * y; s33 = s33 + x3 * y; s43 = s43 + x4 * y
      y = weight(i) * a(i, right(4))
      s14 = s14 + x1 * y; s24 = s24 + x2 * y; s34 = s34 + x3 * y; s44 = s44 + x4 * y
    end do
    s(:, 1) = [s11, s21, s31, s41]
    s(:, 2) = [s12, s22, s32, s42]
    s(:, 3) = [s13, s23, s33, s43]
    s(:, 4) = [s14, s24, s34, s44]
  end subroutine gram_4x4

  pure subroutine gram_2x2(n, stride, a, weight, left, right, s)
    integer, intent(in) :: n, left(2), right(2)
    integer(int64), intent(in) :: stride
    ! allow(assumed-size)
    real(wp), intent(in) :: a(stride, *), weight(n)
    real(wp), intent(out) :: s(4, 2)
    real(wp) :: s11, s21, s12, s22, y
    integer :: i

    s11 = 0; s21 = 0; s12 = 0; s22 = 0
    !$omp simd reduction(+:s11, s21, s12, s22) private(y)
    do i = 1, n
      y = weight(i) * a(i, right(1))
      s11 = s11 + a(i, left(1)) * y; s21 = s21 + a(i, left(2)) * y
      y = weight(i) * a(i, right(2))
      s12 = s12 + a(i, left(1)) * y; s22 = s22 + a(i, left(2)) * y
    end do
    s(:2, 1) = [s11, s21]
    s(:2, 2) = [s12, s22]
  end subroutine gram_2x2

end module athena_py__column_products
