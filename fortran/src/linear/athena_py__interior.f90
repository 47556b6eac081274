module athena_py__interior
  !! The row-by-row arithmetic of an interior point for losses made of terms with one kink.
  !!
  !! A term's excess over its kink is above - under. Its dual value is `low` more than the lesser
  !! slope and `high` less than the greater. On the central path above * high = under * low.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  implicit none (type, external)
  private
  public :: linearise, find_limits, advance

  ! The planes of a state. The last two are the changes wanted in above * high and under * low,
  ! over high and low.
  integer, parameter :: above = 1, under = 2, low = 3, high = 4, above_aim = 5, under_aim = 6
  integer, parameter :: planes = 6
  !> Rows that a thread takes at a time. Their sums are added in order, whatever the threads.
  integer(int64), parameter :: band = 4096

contains

  subroutine linearise(rows, kinks, state, change, corrected, target, slope, curvature)
    !! Sets the aims, and gives each row's slope (less the lesser ones) and curvature.
    integer(int64), intent(in) :: rows
    integer, intent(in) :: kinks
    real(real64), intent(inout) :: state(rows, kinks, planes)
    real(real64), intent(in) :: change(rows)  !! Along the last aims' step
    logical, value :: corrected  !! Use that step for a second-order term
    real(real64), value :: target
    real(real64), intent(out), dimension(rows) :: slope, curvature
    real(real64) :: d_above, d_under, d_dual, bend, above_target, under_target
    integer(int64) :: first, last, i
    integer :: k

    !$omp parallel do if (rows > 4 * band) schedule(static) private(last)
    do first = 1, rows, band
      last = min(first + band - 1, rows)
      slope(first:last) = 0
      curvature(first:last) = 0
      do k = 1, kinks
        !$omp simd private(d_above, d_under, d_dual, bend, above_target, under_target)
        do i = first, last
          above_target = target
          under_target = target
          if (corrected) then
            call term_step(rows, kinks, state, i, k, change(i), d_above, d_under, d_dual)
            above_target = target + d_above * d_dual
            under_target = target - d_under * d_dual
          end if
          state(i, k, above_aim) = above_target * (1 / state(i, k, high)) - state(i, k, above)
          state(i, k, under_aim) = under_target * (1 / state(i, k, low)) - state(i, k, under)
          bend = term_curvature(rows, kinks, state, i, k)
          slope(i) = slope(i) + state(i, k, low) &
                     - bend * (state(i, k, above_aim) - state(i, k, under_aim))
          curvature(i) = curvature(i) + bend
        end do
      end do
    end do
  end subroutine linearise

  subroutine find_limits(rows, kinks, state, change, found)
    integer(int64), intent(in) :: rows
    integer, intent(in) :: kinks
    real(real64), intent(in) :: state(rows, kinks, planes)
    real(real64), intent(in) :: change(rows)
    real(real64), intent(out) :: found(6)
      !! Reciprocals of the longest primal and dual lengths; then the summed complementarity's
      !! coefficients of 1, the primal length, the dual length and their product.
    real(real64), allocatable :: parts(:, :)
    integer(int64) :: b

    allocate(parts(6, (rows + band - 1) / band))
    !$omp parallel do if (rows > 4 * band) schedule(static)
    do b = 1, size(parts, 2)
      parts(:, b) = limits(rows, kinks, state, change, (b - 1) * band + 1, min(b * band, rows))
    end do
    found = [max(0.0_real64, maxval(parts(:2, :), dim=2)), sum(parts(3:, :), dim=2)]
  end subroutine find_limits

  function limits(rows, kinks, state, change, first, last) result(found)
    integer(int64), value :: rows, first, last
    integer, value :: kinks
    real(real64), intent(in) :: state(rows, kinks, planes), change(rows)
    real(real64) :: found(6)
    real(real64) :: d_above, d_under, d_dual, primal, dual, gap, by_primal, by_dual, by_both
    integer(int64) :: i
    integer :: k

    primal = 0
    dual = 0
    gap = 0
    by_primal = 0
    by_dual = 0
    by_both = 0
    do k = 1, kinks
      !$omp simd private(d_above, d_under, d_dual) reduction(max:primal, dual) &
      !$omp reduction(+:gap, by_primal, by_dual, by_both)
      do i = first, last
        call term_step(rows, kinks, state, i, k, change(i), d_above, d_under, d_dual)
        primal = max(primal, -d_above / state(i, k, above), -d_under / state(i, k, under))
        dual = max(dual, d_dual * (1 / state(i, k, high)), -d_dual * (1 / state(i, k, low)))
        gap = gap + (state(i, k, above) * state(i, k, high) + state(i, k, under) * state(i, k, low))
        by_primal = by_primal + (d_above * state(i, k, high) + d_under * state(i, k, low))
        by_dual = by_dual + d_dual * (state(i, k, under) - state(i, k, above))
        by_both = by_both + d_dual * (d_under - d_above)
      end do
    end do
    found = [primal, dual, gap, by_primal, by_dual, by_both]
  end function limits

  subroutine advance(rows, kinks, state, change, primal, dual)
    integer(int64), intent(in) :: rows
    integer, intent(in) :: kinks
    real(real64), intent(inout) :: state(rows, kinks, planes)
    real(real64), intent(in) :: change(rows), primal, dual
    real(real64) :: d_above, d_under, d_dual
    integer(int64) :: i
    integer :: k

    do k = 1, kinks
      !$omp parallel do simd if (parallel: rows > 4 * band) schedule(static, band) &
      !$omp private(d_above, d_under, d_dual) firstprivate(rows, kinks, k, primal, dual)
      do i = 1, rows
        call term_step(rows, kinks, state, i, k, change(i), d_above, d_under, d_dual)
        state(i, k, above) = state(i, k, above) + primal * d_above
        state(i, k, under) = state(i, k, under) + primal * d_under
        state(i, k, low) = state(i, k, low) + dual * d_dual
        state(i, k, high) = state(i, k, high) - dual * d_dual
      end do
    end do
  end subroutine advance

  pure real(real64) function term_curvature(rows, kinks, state, i, k)
    integer(int64), value :: rows, i
    integer, value :: kinks, k
    real(real64), intent(in) :: state(rows, kinks, planes)

    term_curvature = 1 / (state(i, k, above) * (1 / state(i, k, high)) &
                          + state(i, k, under) * (1 / state(i, k, low)))
  end function term_curvature

  pure subroutine term_step(rows, kinks, state, i, k, change, d_above, d_under, d_dual)
    integer(int64), value :: rows, i
    integer, value :: kinks, k
    real(real64), intent(in) :: state(rows, kinks, planes)
    real(real64), intent(in) :: change
    real(real64), intent(out) :: d_above, d_under, d_dual
    real(real64) :: raised, lowered

    d_dual = term_curvature(rows, kinks, state, i, k) &
             * (change - (state(i, k, above_aim) - state(i, k, under_aim)))
    raised = state(i, k, above_aim) + state(i, k, above) * (1 / state(i, k, high)) * d_dual
    lowered = state(i, k, under_aim) - state(i, k, under) * (1 / state(i, k, low)) * d_dual
    ! The larger part's formula cancels, badly so for a gross outlier.
    d_above = merge(lowered + change, raised, state(i, k, above) > state(i, k, under))
    d_under = merge(lowered, raised - change, state(i, k, above) > state(i, k, under))
  end subroutine term_step

end module athena_py__interior
