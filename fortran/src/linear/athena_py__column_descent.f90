module athena_py__column_descent
  !! Newton's step under an l1 penalty by coordinate descent on sparse columns, with no Hessian
  !! (Friedman et al., 2010). The intercept follows each move, as if the columns were centred.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  use athena_py__cholesky, only: factorise, solve
  use athena_py__row_algebra, only: sparse_add, sparse_multiply
  use athena_py__sums, only: inner_product
  implicit none (type, external)
  private
  public :: descend_columns

  integer, parameter :: depth = 5  !! Sweeps between leaps

contains

  subroutine descend_columns(starts, rows, values, curvatures, gradient, ridge, l1, tolerance, &
                             coef, sweeps)
    integer(int64), intent(in), contiguous :: starts(:)  !! The entries before each column
    integer(int32), intent(in), contiguous :: rows(:)  !! From 0
    real(real64), intent(inout), contiguous :: values(:)  !! Destroyed
    real(real64), intent(in) :: curvatures(0:)  !! Of each row, times its share of the weight
    real(real64), intent(in) :: gradient(:), ridge(:), l1(:)  !! Any last entry is the intercept's
    real(real64), intent(in) :: tolerance  !! For each gradient, as a share of its l1 penalty
    real(real64), intent(inout) :: coef(:)
    integer, intent(inout) :: sweeps  !! The most to take; then those left
    real(real64), allocatable :: changes(:), roots(:), sums(:), bends(:), start(:), past(:, :)
    integer(int64), allocatable :: order(:)
    integer(int64) :: n, active, kept, i, j, k
    integer :: sweep
    real(real64) :: give, rise, worst, slope, pull, moved, pulled(1)

    n = size(starts) - 1
    allocate(changes(0:size(curvatures) - 1), source=0.0_real64)  ! Of predictors, times the roots
    allocate(roots(0:size(curvatures) - 1), source=sqrt(curvatures))
    allocate(sums(n), bends(n), past(n, 0:depth))
    start = coef
    give = merge(1 / sum(curvatures), 0.0_real64, size(coef) > n)
    rise = -give * gradient(size(gradient))
    do j = 1, n
      sums(j) = 0
      bends(j) = 0
      do k = starts(j) + 1, starts(j + 1)
        values(k) = merge(values(k) * roots(rows(k)), 0.0_real64, roots(rows(k)) > 0)
        sums(j) = sums(j) + values(k) * roots(rows(k))
        bends(j) = bends(j) + values(k)**2
      end do
      bends(j) = max(bends(j) - give * sums(j)**2, 1.0e-10_real64 * bends(j)) + ridge(j)
    end do

    order = [(j, j=1, n)]
    active = n
    do sweep = 0, sweeps - 1
      past(:, mod(sweep, depth)) = coef(:n)
      worst = 0
      kept = 0
      do i = 1, active
        j = order(i)
        call sparse_multiply(1, starts(j:), rows, values, changes, pulled)
        slope = gradient(j) + ridge(j) * (coef(j) - start(j)) + rise * sums(j) + pulled(1)
        if (coef(j) == 0 .and. abs(slope) < 0.9_real64 * l1(j) .or. .not. bends(j) > 0) cycle
        kept = kept + 1
        order(kept) = j
        pull = bends(j) * coef(j) - slope
        moved = sign(max(abs(pull) - l1(j), 0.0_real64), pull) / bends(j)
        worst = max(worst, abs(moved - coef(j)) * bends(j) / l1(j))
        if (moved /= coef(j)) call move(j, moved)
      end do
      active = kept
      if (.not. worst > tolerance) exit
      if (mod(sweep + 1, depth) == 0) call leap()
    end do
    coef(n + 1:) = coef(n + 1:) + rise
    sweeps = sweeps - sweep

  contains

    subroutine move(j, to)
      integer(int64), value :: j
      real(real64), value :: to
      real(real64) :: change

      change = to - coef(j)
      call sparse_add(1, starts(j:), rows, values, [change], .false., changes)
      rise = rise - give * sums(j) * change
      coef(j) = to
    end subroutine move

    subroutine leap()
      !! To where the last sweeps were heading, if that is better (Anderson, 1965).
      real(real64) :: products(depth, depth), mixture(depth), sizes(depth), pivot, before(2), goal
      real(real64), allocatable :: steps(:, :), kept_changes(:)
      integer(int64) :: j
      integer :: a, b

      past(:, depth) = coef(:n)
      steps = past(:, 1:) - past(:, :depth - 1)
      do a = 1, depth
        do b = a, depth
          products(b, a) = inner_product(steps(:, a), steps(:, b))
        end do
      end do
      call factorise(depth, products, sizes, pivot)
      if (.not. pivot > 1.0e-14_real64) return
      mixture = 1
      call solve(depth, products, mixture)
      mixture = mixture / sum(mixture)
      before = [objective(), rise]
      kept_changes = changes
      do j = 1, n
        if (coef(j) == 0) cycle
        goal = sum(mixture * past(j, 1:))
        call move(j, merge(goal, 0.0_real64, goal * coef(j) > 0))
      end do
      if (objective() <= before(1)) return
      coef(:n) = past(:, depth)
      changes(:) = kept_changes
      rise = before(2)
    end subroutine leap

    real(real64) function objective()
      associate (step => coef(:n) - start(:n))
        objective = sum(step * (gradient(:n) + ridge(:n) * step / 2) &
                        + l1(:n) * (abs(coef(:n)) - abs(start(:n))))
      end associate
      objective = objective + inner_product(changes, changes) / 2
      if (give > 0) objective = objective - rise**2 / give / 2
    end function objective

  end subroutine descend_columns

end module athena_py__column_descent
