module athena_py__cholesky
  !! Cholesky's factor of a symmetric matrix, and division by it. Columns are halved until few are
  !! left, which turns most of the work into matrix products.
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__matrix_product, only: add_row_products
  use athena_py__sums, only: inner_product
  implicit none (type, external)
  private
  public :: factorise, force_factor, eliminate, solve, invert

  integer, parameter :: few = 32

contains

  subroutine factorise(n, lower, sizes, least_pivot)
    !! In place, from the lower triangle.
    integer, intent(in) :: n
    real(real64), intent(inout) :: lower(n, n)
    real(real64), intent(out) :: sizes(n)  !! Roots of the matrix's diagonal
    real(real64), intent(out) :: least_pivot  !! As a share of its diagonal entry; 0 on failure
    real(real64) :: column(n)
    integer :: k

    sizes = [(lower(k, k), k=1, n)]
    least_pivot = 1
    call finish_columns(1, n)
    sizes = sqrt(abs(sizes))

  contains

    recursive subroutine finish_columns(first, last)
      integer, intent(in) :: first, last
      integer :: j

      if (last - first >= few) then
        j = middle(first, last)
        call finish_columns(first, j - 1)
        if (least_pivot == 0) return
        call add_row_products(lower(j:, first:j - 1), lower(j:last, first:j - 1), &
                              spread(-1.0_real64, 1, j - first), .true., lower(j:, j:last))
        call finish_columns(j, last)
        return
      end if
      do j = first, last
        column(j:) = lower(j:, j)
        call eliminate(j, n, lower(j, first:j - 1), lower(:, first:j - 1), column)
        if (.not. (column(j) > 0 .and. column(j) <= huge(column))) then
          least_pivot = 0
          return
        end if
        least_pivot = min(least_pivot, column(j) / sizes(j))
        lower(:j - 1, j) = 0
        lower(j:, j) = column(j:) * (1 / sqrt(column(j)))
      end do
    end subroutine finish_columns

  end subroutine factorise

  subroutine force_factor(n, matrix, diagonal, lower, sizes)
    !! The factor of the matrix plus as small a share of `diagonal` as will do.
    integer, intent(in) :: n
    real(real64), intent(in) :: matrix(n, n), diagonal(n)
    real(real64), intent(out) :: lower(n, n), sizes(n)
    real(real64) :: share, least_pivot
    integer :: power, j

    do power = -14, 6, 2
      share = 10.0_real64**power
      lower = merge(matrix, 0.0_real64, abs(matrix) <= huge(matrix))
      do j = 1, n
        lower(j, j) = lower(j, j) + share * diagonal(j)
      end do
      call factorise(n, lower, sizes, least_pivot)
      if (least_pivot >= share / 4 / (1 + share)) return
    end do
    sizes = sqrt(diagonal)
    lower = 0
    do j = 1, n
      lower(j, j) = sizes(j)
    end do
  end subroutine force_factor

  subroutine invert(n, lower, upper)
    !! The factor's inverse, transposed.
    integer, intent(in) :: n
    real(real64), intent(in) :: lower(n, n)
    real(real64), intent(out) :: upper(n, n)
    real(real64) :: column(n)

    upper = 0
    call finish_columns(1, n)

  contains

    recursive subroutine finish_columns(first, last)
      integer, intent(in) :: first, last
      integer :: j

      if (last - first >= few) then
        j = middle(first, last)
        call finish_columns(first, j - 1)
        call add_row_products(upper(:j - 1, first:j - 1), lower(j:last, first:j - 1), &
                              spread(-1.0_real64, 1, j - first), .false., upper(:j - 1, j:last))
        call finish_columns(j, last)
        return
      end if
      do j = first, last
        column(:j - 1) = upper(:j - 1, j)
        column(j) = 1
        call eliminate(1, j - 1, lower(j, first:j - 1), upper(:, first:j - 1), column)
        upper(:j, j) = column(:j) / lower(j, j)
      end do
    end subroutine finish_columns

  end subroutine invert

  pure integer function middle(first, last)
    !! The start of the second half; the first is whole vectors.
    integer, intent(in) :: first, last

    middle = first + (last - first + 16) / 16 * 8
  end function middle

  pure subroutine eliminate(first, last, shares, done, column)
    !! Subtracts a share of each finished column, in these rows.
    integer, intent(in) :: first, last
    real(real64), intent(in) :: shares(:)
    real(real64), intent(in), contiguous :: done(:, :)
    real(real64), intent(inout) :: column(last)
    integer :: k

    do k = 1, size(shares) - 3, 4
      column(first:) = column(first:) &
        - shares(k) * done(first:last, k) - shares(k + 1) * done(first:last, k + 1) &
        - shares(k + 2) * done(first:last, k + 2) - shares(k + 3) * done(first:last, k + 3)
    end do
    do k = size(shares) - mod(size(shares), 4) + 1, size(shares)
      column(first:) = column(first:) - shares(k) * done(first:last, k)
    end do
  end subroutine eliminate

  subroutine solve(n, lower, vector)
    !! Divides a vector by the matrix that has this factor.
    integer, intent(in) :: n
    real(real64), intent(in) :: lower(n, n)
    real(real64), intent(inout) :: vector(n)
    real(real64) :: entry
    integer :: j

    do j = 1, n
      entry = vector(j) / lower(j, j)
      vector(j) = entry
      vector(j + 1:) = vector(j + 1:) - entry * lower(j + 1:, j)
    end do
    do j = n, 1, -1
      vector(j) = (vector(j) - inner_product(lower(j + 1:, j), vector(j + 1:))) / lower(j, j)
    end do
  end subroutine solve

end module athena_py__cholesky
