module athena_py__block_product
  !! The innermost loop of matrix products. It is compiled apart because, inlined, it loses its
  !! registers to the loops around it.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: lanes
  implicit none (type, external)
  private
  public :: add_product

contains

  subroutine add_product(n, left, step, right, starts, stride, total)
    !! Adds a block of 8 by `lanes`, whose eight vectors of sums stay in registers.
    integer, value :: n
    integer(int64), value :: step, stride  !! Between the columns of `left`, and of `total`
    integer(int64), intent(in) :: starts(n)  !! Of each row of `right`
    real(real64), intent(in) :: left(step * (n - 1) + 8)
    real(real64), intent(in), contiguous :: right(:)
    real(real64), intent(inout) :: total(stride * (lanes - 1) + 8)
    integer :: v
    ! Where each vector of sums lies in the block.
    integer, parameter :: down(8) = [(mod(v * lanes, 8), v=0, 7)]
    integer, parameter :: across(8) = [((v * lanes - mod(v * lanes, 8)) / 8, v=0, 7)]
    real(real64), dimension(lanes) :: s1, s2, s3, s4, s5, s6, s7, s8
    integer(int64) :: from, at, i, k

    s1 = 0
    s2 = 0
    s3 = 0
    s4 = 0
    s5 = 0
    s6 = 0
    s7 = 0
    s8 = 0
    !GCC$ unroll 1
    do i = 1, n
      from = (i - 1) * step
      at = starts(i) + 1
      !GCC$ unroll 1
      do k = 1, lanes
        s1(k) = s1(k) + left(from + k + down(1)) * right(at + across(1))
        s2(k) = s2(k) + left(from + k + down(2)) * right(at + across(2))
        s3(k) = s3(k) + left(from + k + down(3)) * right(at + across(3))
        s4(k) = s4(k) + left(from + k + down(4)) * right(at + across(4))
        s5(k) = s5(k) + left(from + k + down(5)) * right(at + across(5))
        s6(k) = s6(k) + left(from + k + down(6)) * right(at + across(6))
        s7(k) = s7(k) + left(from + k + down(7)) * right(at + across(7))
        s8(k) = s8(k) + left(from + k + down(8)) * right(at + across(8))
      end do
    end do
    !GCC$ ivdep
    !GCC$ unroll 1
    do k = 1, lanes
      call keep(1, s1(k))
      call keep(2, s2(k))
      call keep(3, s3(k))
      call keep(4, s4(k))
      call keep(5, s5(k))
      call keep(6, s6(k))
      call keep(7, s7(k))
      call keep(8, s8(k))
    end do

  contains

    subroutine keep(v, part)
      integer, value :: v
      real(real64), value :: part

      total(k + down(v) + stride * across(v)) = total(k + down(v) + stride * across(v)) + part
    end subroutine keep

  end subroutine add_product

end module athena_py__block_product
