module athena_py__column_products
  !! Passes over a tall matrix, or a band of its rows, which has one column for each class.
  !!
  !! Loops run down the columns, so that they vectorise even for two classes. Each takes several
  !! columns, as separate arguments, and keeps its sums in scalars, which stay in registers.
  use, intrinsic :: iso_fortran_env, only: int64, wp => real64
  implicit none (type, external)
  private
  public :: copy_rows, find_range, total_mass, mix, project, add_gram, project_pair

  integer, parameter, public :: band = 512  !! The most rows in a call
  integer, parameter, public :: lanes = 8  !! Numbers in a cache line, and in the widest vector

contains

  pure subroutine copy_rows(classes, first, last, matrix, a)
    integer, intent(in) :: classes
    integer(int64), intent(in) :: first, last
    real(wp), intent(in) :: matrix(classes, last)
    real(wp), intent(inout), contiguous :: a(:, :)
    integer(int64) :: i
    integer :: k

    ! A stride that the compiler knows is read by whole vectors.
    if (classes == 2) then
      !$omp simd
      do i = first, last
        a(i, 1) = matrix(1, i)
        a(i, 2) = matrix(2, i)
      end do
    else
      do k = 1, classes
        a(first:last, k) = matrix(k, first:last)
      end do
    end if
  end subroutine copy_rows

  pure subroutine find_range(a, lowest, highest)
    real(wp), intent(in) :: a(:, :)
    real(wp), intent(out), contiguous :: lowest(:), highest(:)
    integer :: k

    lowest = a(:, 1)
    highest = a(:, 1)
    do k = 2, size(a, 2)
      lowest = min(lowest, a(:, k))
      highest = max(highest, a(:, k))
    end do
  end subroutine find_range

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

  pure subroutine mix(a, first, last, p, mixture, magnitude)
    !! mixture = a p and magnitude = abs(a) p, for p >= 0.
    real(wp), intent(in), contiguous :: a(:, :), p(:)
    integer(int64), intent(in) :: first, last
    real(wp), intent(out) :: mixture(first:last), magnitude(first:last)
    integer :: k(4), count, class

    ! The first two classes are all that there is to many problems.
    k(2) = min(2, size(p))
    associate (x1 => a(first:last, 1), x2 => a(first:last, k(2)), &
               p2 => merge(p(k(2)), 0.0_wp, k(2) == 2))
      mixture = p(1) * x1 + p2 * x2
      magnitude = p(1) * abs(x1) + p2 * abs(x2)
    end associate
    count = 0
    do class = 3, size(p)
      if (p(class) == 0) cycle
      count = count + 1
      k(count) = class
      if (count < 4) cycle
      count = 0
      call add_four(a(first:last, k(1)), a(first:last, k(2)), a(first:last, k(3)), &
                    a(first:last, k(4)), p(k), mixture, magnitude)
    end do
    do class = 1, count
      associate (x => a(first:last, k(class)), share => (p(k(class))))
        mixture = mixture + share * x
        magnitude = magnitude + share * abs(x)
      end associate
    end do
  end subroutine mix

  pure subroutine add_four(x1, x2, x3, x4, p, mixture, magnitude)
    real(wp), intent(in), contiguous :: x1(:), x2(:), x3(:), x4(:)
    real(wp), intent(in) :: p(4)
    real(wp), intent(inout), contiguous :: mixture(:), magnitude(:)

    mixture = mixture + p(1) * x1 + p(2) * x2 + p(3) * x3 + p(4) * x4
    magnitude = magnitude + p(1) * abs(x1) + p(2) * abs(x2) + p(3) * abs(x3) + p(4) * abs(x4)
  end subroutine add_four

  pure subroutine project(a, first, last, u, v, au, av)
    !! Adds transpose(a) u to au, and transpose(abs(a)) v to av.
    real(wp), intent(in), contiguous :: a(:, :)
    integer(int64), intent(in) :: first, last
    real(wp), intent(in) :: u(first:last), v(first:last)
    real(wp), intent(inout), contiguous :: au(:), av(:)
    real(wp) :: s(4, 2)
    integer :: k(4), class, n

    do class = 1, size(au), 4
      k = min(class + [0, 1, 2, 3], size(au))
      call project_four(int(last - first + 1), a(first:, k(1)), a(first:, k(2)), a(first:, k(3)), &
                        a(first:, k(4)), u, v, s)
      do n = 1, k(4) - class + 1
        au(k(n)) = au(k(n)) + s(n, 1)
        av(k(n)) = av(k(n)) + s(n, 2)
      end do
    end do
  end subroutine project

  pure subroutine project_four(n, x1, x2, x3, x4, u, v, s)
    integer, intent(in) :: n
    real(wp), intent(in), dimension(n) :: x1, x2, x3, x4, u, v
    real(wp), intent(out) :: s(4, 2)
    real(wp) :: u1, u2, u3, u4, v1, v2, v3, v4
    integer :: i

    u1 = 0; u2 = 0; u3 = 0; u4 = 0; v1 = 0; v2 = 0; v3 = 0; v4 = 0
    !$omp simd reduction(+:u1, u2, u3, u4, v1, v2, v3, v4)
    do i = 1, n
      u1 = u1 + x1(i) * u(i); v1 = v1 + abs(x1(i)) * v(i)
      u2 = u2 + x2(i) * u(i); v2 = v2 + abs(x2(i)) * v(i)
      u3 = u3 + x3(i) * u(i); v3 = v3 + abs(x3(i)) * v(i)
      u4 = u4 + x4(i) * u(i); v4 = v4 + abs(x4(i)) * v(i)
    end do
    s(:, 1) = [u1, u2, u3, u4]
    s(:, 2) = [v1, v2, v3, v4]
  end subroutine project_four

  pure subroutine project_pair(n, x1, x2, values, u, w, magnitude, s)
    !! Every sum that two classes need, in one pass: the values, `project` with
    !! v = abs(u) + abs(w) * magnitude, and the curvature from one class to the other.
    integer, intent(in) :: n
    real(wp), intent(in), dimension(n) :: x1, x2, values, u, w, magnitude
    real(wp), intent(inout) :: s(6)
    real(wp) :: total, u1, u2, v1, v2, bend, v
    integer :: i

    total = 0; u1 = 0; u2 = 0; v1 = 0; v2 = 0; bend = 0
    !$omp simd reduction(+:total, u1, u2, v1, v2, bend) private(v)
    do i = 1, n
      total = total + values(i)
      v = abs(u(i)) + abs(w(i)) * magnitude(i)
      u1 = u1 + x1(i) * u(i); v1 = v1 + abs(x1(i)) * v
      u2 = u2 + x2(i) * u(i); v2 = v2 + abs(x2(i)) * v
      bend = bend + w(i) * (x2(i) - x1(i))**2
    end do
    s = s + [total, u1, u2, v1, v2, bend]
  end subroutine project_pair

  pure subroutine add_gram(a, first, last, w, columns, gram)
    !! Adds transpose(b) diag(w) b, where b = a(:, columns), to the lower triangle of gram.
    !! It reads `a` up to a whole number of lanes, and those further rows must be finite.
    real(wp), intent(in), contiguous :: a(:, :)
    integer(int64), intent(in) :: first, last
    real(wp), intent(in) :: w(first:last)
    integer, intent(in), contiguous :: columns(:)
    real(wp), intent(inout), contiguous :: gram(:, :)
    real(wp) :: weighted(band + lanes, 4), s(4, 4)
    integer :: k(4), n, count, i, j, row, column

    n = int(last - first + 1)
    count = size(columns)
    weighted(n + 1:n + lanes, :) = 0
    do j = 1, count, 4
      do column = 1, 4
        weighted(:n, column) = w * a(first:last, columns(min(j + column - 1, count)))
      end do
      do i = j, count, 4
        k = columns(min(i + [0, 1, 2, 3], count))
        call gram_block((n + lanes - 1) / lanes, a(first:, k(1)), a(first:, k(2)), &
                        a(first:, k(3)), a(first:, k(4)), weighted, s)
        if (i + 3 <= count) then
          gram(i:i + 3, j:j + 3) = gram(i:i + 3, j:j + 3) + s
          cycle
        end if
        do column = j, min(j + 3, count)
          do row = i, count
            gram(row, column) = gram(row, column) + s(row - i + 1, column - j + 1)
          end do
        end do
      end do
    end do
  end subroutine add_gram

  pure subroutine gram_block(n, x1, x2, x3, x4, y, s)
    !! Vectorised over the outer loop: a reduction clause would keep so many sums in memory.
    integer, value :: n
    real(wp), intent(in), dimension(lanes, n) :: x1, x2, x3, x4
    real(wp), intent(in) :: y(lanes, band / lanes + 1, 4)
    real(wp), intent(out) :: s(4, 4)
    real(wp) :: s11, s21, s31, s41, s12, s22, s32, s42, s13, s23, s33, s43, s14, s24, s34, s44
    real(wp) :: t(lanes, 4, 4)
    integer :: i, l

    if (n < 1) return
    !$omp simd
    do l = 1, lanes
      s11 = 0; s21 = 0; s31 = 0; s41 = 0; s12 = 0; s22 = 0; s32 = 0; s42 = 0
      s13 = 0; s23 = 0; s33 = 0; s43 = 0; s14 = 0; s24 = 0; s34 = 0; s44 = 0
      do i = 1, n
        s11 = s11 + x1(l, i) * y(l, i, 1); s12 = s12 + x1(l, i) * y(l, i, 2)
        s13 = s13 + x1(l, i) * y(l, i, 3); s14 = s14 + x1(l, i) * y(l, i, 4)
        s21 = s21 + x2(l, i) * y(l, i, 1); s22 = s22 + x2(l, i) * y(l, i, 2)
        s23 = s23 + x2(l, i) * y(l, i, 3); s24 = s24 + x2(l, i) * y(l, i, 4)
        s31 = s31 + x3(l, i) * y(l, i, 1); s32 = s32 + x3(l, i) * y(l, i, 2)
        s33 = s33 + x3(l, i) * y(l, i, 3); s34 = s34 + x3(l, i) * y(l, i, 4)
        s41 = s41 + x4(l, i) * y(l, i, 1); s42 = s42 + x4(l, i) * y(l, i, 2)
        s43 = s43 + x4(l, i) * y(l, i, 3); s44 = s44 + x4(l, i) * y(l, i, 4)
      end do
      t(l, 1, 1) = s11; t(l, 2, 1) = s21; t(l, 3, 1) = s31; t(l, 4, 1) = s41
      t(l, 1, 2) = s12; t(l, 2, 2) = s22; t(l, 3, 2) = s32; t(l, 4, 2) = s42
      t(l, 1, 3) = s13; t(l, 2, 3) = s23; t(l, 3, 3) = s33; t(l, 4, 3) = s43
      t(l, 1, 4) = s14; t(l, 2, 4) = s24; t(l, 3, 4) = s34; t(l, 4, 4) = s44
    end do
    s = ((t(1, :, :) + t(2, :, :)) + (t(3, :, :) + t(4, :, :))) &
      + ((t(5, :, :) + t(6, :, :)) + (t(7, :, :) + t(8, :, :)))
  end subroutine gram_block

end module athena_py__column_products
