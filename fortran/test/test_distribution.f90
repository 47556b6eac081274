program test_distribution
  use, intrinsic :: iso_fortran_env, only: sp => real32, dp => real64
  ! allow(use-all)
  use athena_py__loss
  use checks, only: check, finish
  implicit none (type, external)
  character(len=11), parameter :: distances(*) = [character(len=11) :: "hellinger", "topsoe", &
    "probsymm", "jeffreys", "sqEuclidean", "euclidean"]
  integer :: d

  call documented_values()
  call bad_calls()
  do d = 1, size(distances)
    call derivatives(distance_loss_type(distances(d)))
    call derivatives(distance_loss_type(distances(d), normalize=.false.))
    call exact_matches(distance_loss_type(distances(d)))
  end do
  call derivatives(least_squares_loss_type())
  call derivatives(hellinger_surrogate_loss_type())
  call exact_matches(least_squares_loss_type())
  call exact_matches(hellinger_surrogate_loss_type())
  call exact_matches(huber_loss_type(0.001))
  call energy_and_likelihood()
  call finish()

contains

  pure function table(rows, columns)
    !! Positive numbers with no pattern.
    integer, intent(in) :: rows, columns
    real(dp) :: table(rows, columns)
    integer :: i

    table = reshape([(0.1_dp + sin(real(i, dp)**2)**2, i=1, rows * columns)], [rows, columns])
  end function table

  subroutine documented_values()
    real(dp), parameter :: p(2) = [0.25_dp, 0.75_dp]
    real(dp), parameter :: square(2, 2) = reshape([1.0_dp, 0.2_dp, 0.5_dp, 2.0_dp], [2, 2])
    type(distance_loss_type) :: hellinger
    type(energy_loss_type) :: energy
    type(negative_log_likelihood_loss_type) :: nll
    type(regularized_mixture_nll_loss_type) :: mixture
    real(dp) :: value, gradient(2)

    hellinger = distance_loss_type()
    call check(abs(hellinger%compute([0.4_dp, 0.6_dp], [0.5_dp, 0.5_dp]) - 0.0711607124393506_dp) &
               < 1e-15_dp, "hellinger")
    call energy%compute_with_gradient(p, p, square, value, gradient)
    call check(abs(value - dot_product(p, 2 * p - matmul(square, p))) < 1e-15_dp, "energy")
    call check(all(abs(gradient - 2 * p + matmul(square + transpose(square), p)) < 1e-15_dp), &
               "slope of energy")
    nll = negative_log_likelihood_loss_type(reduction="sum")
    call check(abs(nll%compute(p) + sum(log(p))) < 1e-15_dp, "nll")
    mixture = regularized_mixture_nll_loss_type(tau_0=8)
    call check(abs(mixture%compute(p, square) - 1 + sum(log(matmul(p, square))) / 2) < 1e-15_dp, &
               "classes first")
    call check(mixture%compute(p, square) == mixture%compute(p, transpose(square), class_dim=2), &
               "classes last")
  end subroutine documented_values

  subroutine bad_calls()
    type(distance_loss_type) :: distance
    type(energy_loss_type) :: energy
    type(mixture_negative_log_likelihood_loss_type) :: mixture
    real(dp) :: value, p(2, 1), values(1), gap(1)
    logical :: converged(1)
    integer :: stat

    value = distance%compute([1.0_dp, -1.0_dp], [1.0_dp, 1.0_dp], stat=stat)
    call check(stat == stat_bad_predicted .and. value /= value, "negative mixture")
    distance%distance = "cosine"
    value = distance%compute([1.0_dp], [1.0_dp], stat=stat)
    call check(stat == stat_bad_parameter .and. value /= value, "unknown distance")
    value = energy%compute([1.0_dp], [1.0_dp], table(2, 2), stat)
    call check(stat == stat_bad_shape .and. value /= value, "shape of energy")
    value = mixture%compute([0.5_dp, 0.5_dp], -table(2, 3), stat=stat)
    call check(stat == stat_bad_expected .and. value /= value, "negative likelihood")
    call solve_prevalence(mixture, table(2, 3), table(3, 1), p, values, gap, converged, stat)
    call check(stat == stat_bad_shape .and. all(p /= p), "a target for a likelihood")
    call solve_prevalence(distance_loss_type(), table(2, 3), -table(3, 1), p, values, gap, &
                          converged, stat)
    call check(stat == stat_bad_expected .and. .not. converged(1), "negative target")
    call solve_prevalence("ls", table(2, 3), table(3, 1), p, values, gap, converged, stat)
    call check(stat == stat_bad_parameter, "not a loss")
  end subroutine bad_calls

  subroutine derivatives(loss)
    !! Against central differences, on samples that are narrow, and wider than any block.
    class(base_loss_type), intent(in) :: loss
    real(dp), parameter :: h = 1e-5_dp
    integer, parameter :: widths(*) = [3, 300, 20000]
    real(dp), allocatable, dimension(:, :) :: m, q, step, gradient, hessian, above, below
    real(dp) :: value, high, low
    integer :: w

    do w = 1, size(widths)
      m = table(widths(w), 3)
      q = 1 / m
      allocate(step, gradient, hessian, above, below, mold=m)
      step = 0
      step(2, :) = h
      call loss%compute_with_gradient(m, q, value, gradient, hessian=hessian)
      call loss%compute_with_gradient(m + step, q, high, above)
      call loss%compute_with_gradient(m - step, q, low, below)
      call check(abs(high - low - 2 * sum(gradient * step)) < 1e-6_dp * h * maxval(abs(gradient)) &
                 + 1e-14_dp * abs(value), "slope of " // loss%name)
      call check(all(abs(above(2, :) - below(2, :) - 2 * h * hessian(2, :)) &
                     < 1e-6_dp * h * maxval(abs(hessian))), "curvature of " // loss%name)
      call check(abs(loss%compute(real(m, sp), real(q, sp)) - value) < 1e-5_dp * abs(value), &
                 "real32 value of " // loss%name)
      deallocate(step, gradient, hessian, above, below)
    end do
  end subroutine derivatives

  subroutine exact_matches(loss)
    class(base_loss_type), intent(in) :: loss
    integer, parameter :: bags = 20
    integer, parameter :: shapes(2, 4) = reshape([2, 5, 7, 33, 30, 600, 3, 12001], [2, 4])
    real(dp), allocatable :: matrix(:, :), truth(:, :), p(:, :)
    real(dp) :: value(bags), gap(bags)
    logical :: converged(bags)
    integer :: s

    do s = 1, size(shapes, 2)
      matrix = table(shapes(1, s), shapes(2, s))
      truth = max(table(shapes(1, s), bags) - 0.5_dp, 0.0_dp)
      truth(1, :) = truth(1, :) + 0.1_dp
      truth = truth / spread(sum(truth, 1), 1, shapes(1, s))
      p = truth
      call solve_prevalence(loss, matrix, matmul(transpose(matrix), truth), p, value, gap, &
                            converged)
      call check(all(converged) .and. all(abs(p - truth) < 1e-9_dp), "solving " // loss%name)
      call check(all(p == 0 .eqv. truth == 0), "zeros of " // loss%name)
    end do
  end subroutine exact_matches

  subroutine energy_and_likelihood()
    real(dp), parameter :: identity(3, 3) = reshape([1, 0, 0, 0, 1, 0, 0, 0, 1], [3, 3])
    real(dp), parameter :: truth(3, 2) = reshape([2, 1, 1, 0, 3, 1], [3, 2]) / 4.0_dp
    type(regularized_mixture_nll_loss_type) :: smooth
    real(dp) :: p(3, 2), value(2), gap(2), gradient(3), items(3, 8)
    logical :: converged(2)

    call solve_prevalence(energy_loss_type(), 1 - identity, 1 - truth, p, value, gap, converged)
    call check(all(converged) .and. all(abs(p - truth) < 1e-12_dp), "solving energy")
    items = identity(:, [1, 1, 2, 3, 2, 2, 2, 3])
    call solve_prevalence(mixture_negative_log_likelihood_loss_type(), 1e-300_dp * items, &
                          prevalence=p, value=value, gap=gap, converged=converged)
    call check(all(converged) .and. all(abs(p - truth) < 1e-12_dp), "solving a likelihood")
    smooth = regularized_mixture_nll_loss_type(1.0, 5.0)
    call solve_prevalence(smooth, items, prevalence=p, value=value, gap=gap, converged=converged)
    call smooth%compute_with_gradient(p(:, 2), items(:, 5:), value(1), gradient)
    call check(maxval(gradient) - minval(gradient) < 1e-11_dp, "solving with a penalty")
    call check(abs(value(1) - value(2)) < 1e-13_dp, "value with a penalty")
  end subroutine energy_and_likelihood

end program test_distribution
