module athena_py__sums
  !! Sums that vectorise, as the intrinsics may not: they would have to keep the order of the terms.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  implicit none (type, external)
  private
  public :: total, inner_product

contains

  pure real(real64) function total(n, x)
    integer, intent(in) :: n
    real(real64), intent(in) :: x(n)
    integer :: i

    total = 0
    !$omp simd reduction(+:total)
    do i = 1, n
      total = total + x(i)
    end do
  end function total

  pure real(real64) function inner_product(a, b) result(total)
    real(real64), intent(in), contiguous :: a(:), b(:)
    integer(int64) :: i

    total = 0
    !$omp simd reduction(+:total)
    do i = 1, size(a, kind=int64)
      total = total + a(i) * b(i)
    end do
  end function inner_product

end module athena_py__sums
