module athena_py__step_algebra
  !! Small linear algebra between passes. BLAS would wake its own threads for it, and they would
  !! then spin against those of the next pass, which doubles the time of a fit.
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__cholesky, only: solve
  use athena_py__sums, only: inner_product
  implicit none (type, external)
  private
  public :: descend_coordinates, descend_face, recall, divide_centred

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

  subroutine descend_coordinates(n, hessian, l1, sweeps, coef, gradient)
    !! On a quadratic with an l1 penalty. Stops early once a sweep changes no sign.
    integer, intent(in) :: n, sweeps
    real(real64), intent(in) :: hessian(n, n), l1(n)
    real(real64), intent(inout) :: coef(n), gradient(n)  !! The quadratic's gradient at `coef`
    real(real64) :: pull, moved
    integer :: sweep, j
    logical :: settled

    do sweep = 1, sweeps
      settled = .true.
      do j = 1, n
        if (hessian(j, j) <= 0) cycle
        pull = hessian(j, j) * coef(j) - gradient(j)
        moved = sign(max(abs(pull) - l1(j), 0.0_real64), pull) / hessian(j, j)
        if (moved == coef(j)) cycle
        if (l1(j) > 0 .and. moved * coef(j) <= 0) settled = .false.
        gradient = gradient + (moved - coef(j)) * hessian(:, j)
        coef(j) = moved
      end do
      if (settled) return
    end do
  end subroutine descend_coordinates

  subroutine descend_face(n, lower, l1, coef, gradient)
    !! Newton's step with the signs held. A penalised coefficient that reaches zero stays there, and
    !! the step goes on without it.
    integer, intent(in) :: n
    real(real64), intent(inout) :: lower(n, n)  !! The Hessian's factor; destroyed
    real(real64), intent(in) :: l1(n)
    real(real64), intent(inout) :: coef(n), gradient(n)  !! With the penalty's; destroyed
    real(real64) :: signs(n), step(n), length
    integer :: first, j

    signs = merge(sign(1.0_real64, coef), 0.0_real64, l1 > 0)
    do
      step = -gradient
      call solve(n, lower, step)
      first = 0
      length = 1
      do j = 1, n
        if (signs(j) * step(j) < 0 .and. signs(j) * (coef(j) + length * step(j)) < 0) then
          first = j
          length = max(0.0_real64, -coef(j) / step(j))
        end if
      end do
      coef = coef + length * step
      if (first == 0) return
      gradient = (1 - length) * gradient
      coef(first) = 0
      gradient(first) = 0
      call isolate(n, lower, first)
    end do
  end subroutine descend_face

  pure subroutine isolate(n, lower, j)
    !! The factor once row and column j of its matrix are the identity's, by rotations.
    integer, intent(in) :: n, j
    real(real64), intent(inout) :: lower(n, n)
    real(real64) :: spare(n), cosine, sine, entry
    integer :: i, k

    spare = lower(:, j)
    lower(j, :j) = 0
    lower(j:, j) = 0
    lower(j, j) = 1
    do k = j + 1, n
      if (spare(k) == 0) cycle
      entry = hypot(lower(k, k), spare(k))
      cosine = lower(k, k) / entry
      sine = spare(k) / entry
      do i = k, n
        entry = lower(i, k)
        lower(i, k) = cosine * entry + sine * spare(i)
        spare(i) = cosine * spare(i) - sine * entry
      end do
    end do
  end subroutine isolate

end module athena_py__step_algebra
