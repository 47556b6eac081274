module athena_py__step_algebra
  !! Small linear algebra between passes. BLAS would wake its own threads for it, and they would
  !! then spin against those of the next pass, which doubles the time of a fit.
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__sums, only: inner_product
  implicit none (type, external)
  private
  public :: recall, divide_centred

contains

  subroutine recall(probes, directions, inverses, order, shares, vector)
    !! Either loop of the L-BFGS recursion. The first starts with `shares` at zero, and the second
    !! with what the first left there.
    real(real64), intent(in), contiguous :: probes(:, :), directions(:, :), inverses(:)
    integer, intent(in) :: order(:)
    real(real64), intent(inout), contiguous :: shares(:), vector(:)
    integer :: i

    do i = 1, size(order)
      associate (k => order(i))
        shares(k) = inverses(k) * inner_product(probes(:, k), vector) - shares(k)
        vector = vector - shares(k) * directions(:, k)
      end associate
    end do
  end subroutine recall

  subroutine divide_centred(inverses, means, vectors)
    !! By a matrix that is diagonal once the last column, of ones, takes the others' means.
    real(real64), intent(in), contiguous :: inverses(:), means(:)
    real(real64), intent(inout), contiguous :: vectors(:, :)
    integer :: k, n

    n = size(means)
    do k = 1, size(vectors, 2)
      associate (last => (vectors(n, k)))
        vectors(:, k) = (vectors(:, k) - last * means) * inverses
      end associate
      vectors(n, k) = vectors(n, k) - inner_product(vectors(:, k), means)
    end do
  end subroutine divide_centred

end module athena_py__step_algebra
