module athena_py__gram
  !! The weighted outer products of a dense tile's rows: most of the work in a Newton step.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__block_product, only: add_product
  use athena_py__design, only: column_block, lanes, misalignment
  implicit none (type, external)
  private
  public :: dense_gram

  integer, parameter, public :: gram_height = 256  !! The most rows in a call
  integer, parameter :: panel = 2 * column_block

contains

  subroutine dense_gram(padded, width, height, z, rows, kept, weights, gram)
    !! A weighted panel of columns waits in the level 1 cache while the others go by.
    integer, intent(in) :: padded, width, height, rows, kept(rows)
    real(real64), intent(in) :: z(padded * height), weights(rows)
    real(real64), intent(inout) :: gram(padded, padded)
    real(real64) :: room(panel * gram_height + 8)
    integer(int64) :: starts(gram_height)

    starts(:rows) = (kept - 1) * padded
    call by_panels(room(misalignment(room) + 1:))

  contains

    subroutine by_panels(weighted)
      real(real64), intent(out) :: weighted(column_block, rows, 0:panel / column_block - 1)
      integer(int64) :: first, last, a, b, i, k

      do first = 0, width - 1, panel
        last = min(first + panel, int(width, int64)) - 1
        do a = first, last, column_block
          do i = 1, rows
            !GCC$ ivdep
            !GCC$ unroll 1
            do k = 1, column_block
              weighted(k, i, (a - first) / column_block) = weights(i) * z(starts(i) + a + k)
            end do
          end do
        end do
        do b = 0, last, lanes
          do a = max(first, b - mod(b, int(column_block, int64))), last, column_block
            call add_product(rows, weighted(:, :, (a - first) / column_block), &
                             int(column_block, int64), z(b + 1:), starts, int(padded, int64), &
                             gram(a + 1, b + 1))
          end do
        end do
      end do
    end subroutine by_panels

  end subroutine dense_gram

end module athena_py__gram
