module user_losses
  !! Users' losses: one procedure, in real64.
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__loss, only: base_loss_type, huber_loss_type
  implicit none (type, external)
  private

  type, public, extends(base_loss_type) :: quartic_loss_type
  contains
    procedure :: evaluate
  end type quartic_loss_type

  type, public, extends(huber_loss_type) :: renamed_huber_type
  end type renamed_huber_type

  type, public, extends(huber_loss_type) :: doubled_huber_type
  contains
    procedure :: evaluate => evaluate_doubled
  end type doubled_huber_type

contains

  pure subroutine evaluate(this, predicted, expected, value, slope, curvature)
    class(quartic_loss_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)

    value = (predicted - expected)**4
    slope = 4 * (predicted - expected)**3
    curvature = 12 * (predicted - expected)**2
  end subroutine evaluate

  subroutine evaluate_doubled(this, predicted, expected, value, slope, curvature)
    class(doubled_huber_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)

    call this%huber_loss_type%evaluate(predicted, expected, value, slope, curvature)
    value = 2 * value
    slope = 2 * slope
    curvature = 2 * curvature
  end subroutine evaluate_doubled

end module user_losses

program test_pointwise
  use, intrinsic :: iso_fortran_env, only: sp => real32, dp => real64
  ! allow(use-all)
  use athena_py__loss
  use athena_py__pace, only: pace_type
  use checks, only: check, finish
  use user_losses, only: doubled_huber_type, quartic_loss_type, renamed_huber_type
  implicit none (type, external)

  call documented_huber()
  call layouts_and_reductions()
  call labels()
  call bad_calls()
  call extensions_of_a_built_in_loss()
  call pacing()
  call derivatives(huber_loss_type(0.3))
  call derivatives(mse_loss_type())
  call derivatives(mae_loss_type())
  call derivatives(smooth_l1_loss_type(0.3))
  call derivatives(pseudo_huber_loss_type(0.3))
  call derivatives(log_cosh_loss_type())
  call derivatives(cauchy_loss_type(0.3))
  call derivatives(tukey_loss_type(0.6))
  call derivatives(quantile_loss_type(0.3))
  call derivatives(poisson_loss_type())
  call derivatives(gamma_loss_type())
  call derivatives(tweedie_loss_type())
  call derivatives(bce_loss_type())
  call derivatives(bce_loss_type(from_logits=.true.))
  call derivatives(cce_loss_type())
  call derivatives(cce_loss_type(from_logits=.true.))
  call derivatives(nll_loss_type())
  call derivatives(kl_div_loss_type())
  call derivatives(hinge_loss_type())
  call derivatives(focal_loss_type(gamma=1.5, alpha=0.25))
  call derivatives(quartic_loss_type())
  call finish()

contains

  subroutine documented_huber()
    type(huber_loss_type) :: loss
    real(sp) :: value, gradient(2)

    loss = huber_loss_type()
    call check(loss%name == "huber" .and. loss%gamma == 1, "defaults")
    loss%gamma = 0.5
    call loss%compute_with_gradient([0.25_sp, -2.0_sp], [0.0_sp, 0.0_sp], value, gradient)
    call check(value == (0.03125_sp + 0.875_sp) / 2, "Huber value")
    call check(all(gradient == [0.125_sp, -0.25_sp]), "Huber gradient")
    loss = huber_loss_type(gamma=0.5_dp)
    call check(loss%compute([0.25_dp, -2.0_dp], [0.0_dp, 0.0_dp]) == value, "either kind")
  end subroutine documented_huber

  subroutine layouts_and_reductions()
    type(mse_loss_type) :: loss
    real(dp) :: p(2, 3), y(2, 3), values(2, 3), gradient(2, 3), wide(4, 3), value

    p = reshape([1, 2, 3, 4, 5, 6], shape(p))
    y = 0
    call check(loss%compute(p, y, reduction="sum") == 91, "sum")
    call check(loss%compute(p, y, sample_weight=[1.0_dp, 0.0_dp, 1.0_dp]) == 16.5_dp, "weights")
    call check(loss%compute(p(1, :), y(1, :), reduction="sum") == 35, "strided input")
    call check(loss%compute(transpose(p), transpose(y), [1.0_dp, 0.0_dp], "sum") == 35, "transpose")
    call loss%compute_with_gradient(p, y, values, gradient, reduction="none")
    call check(all(values == p**2) .and. all(gradient == 2 * p), "none")
    wide = -1
    call loss%compute_with_gradient(p, y, value, wide(::2, :), reduction="sum")
    call check(all(wide(::2, :) == 2 * p) .and. all(wide(2::2, :) == -1), "strided output")
  end subroutine layouts_and_reductions

  subroutine labels()
    type(cce_loss_type) :: loss
    real(dp) :: p(2, 2), values(2), gradient(2, 2)
    integer :: stat

    p = reshape([0.25_dp, 0.75_dp, 0.5_dp, 0.5_dp], shape(p))
    call loss%compute_with_gradient(p, [1, 2], values, gradient, reduction="none")
    call check(all(abs(values - log([4.0_dp, 2.0_dp])) < 1e-15_dp), "labels count from 1")
    call check(all(reshape(gradient, [4]) == [-4, 0, 0, -2]), "gradient at labels")
    values(1) = loss%compute(p, [0, 1], stat=stat)
    call check(stat == stat_bad_expected .and. values(1) /= values(1), "label 0")
  end subroutine labels

  subroutine extensions_of_a_built_in_loss()
    type(renamed_huber_type) :: renamed
    type(doubled_huber_type) :: doubled
    real(sp) :: value, gradient(1)

    renamed%gamma = 2
    doubled%gamma = 2
    call check(renamed%compute([3.0_dp], [0.0_dp]) == 4, "an inherited evaluate")
    call doubled%compute_with_gradient([3.0_sp], [0.0_sp], value, gradient)
    call check(value == 8 .and. gradient(1) == 4, "an overriding evaluate")
  end subroutine extensions_of_a_built_in_loss

  subroutine pacing()
    type(pace_type) :: pace
    logical :: threads(60)
    integer :: i

    call pace%record(100.0_dp, seconds=2.0_dp, seconds_alone=1.0_dp)
    call pace%choose(100.0_dp, threads(1))
    call check(threads(1), "one slow call is forgiven")
    do i = 1, 2
      call pace%record(100.0_dp, seconds=2.0_dp, seconds_alone=1.0_dp)
    end do
    do i = 1, size(threads)
      call pace%choose(100.0_dp, threads(i))
    end do
    call check(.not. any(threads(:50)) .and. all(threads(51:)), "a rest, then threads again")
  end subroutine pacing

  subroutine bad_calls()
    type(huber_loss_type) :: huber
    type(bce_loss_type) :: bce
    real(dp), parameter :: two(2) = [0.5_dp, 2.0_dp]
    real(dp) :: value, gradient(3)
    integer :: stat

    value = huber%compute(two, two(:1))
    call check(value /= value, "NaN without stat")
    call huber%compute_with_gradient(two, two, value, gradient, stat=stat)
    call check(stat == stat_bad_shape .and. all(gradient /= gradient), "gradient's shape")
    value = huber%compute(two(:0), two(:0), stat=stat)
    call check(stat == stat_bad_shape, "empty")
    value = huber%compute(two, [1, 1], stat=stat)
    call check(stat == stat_bad_shape, "labels for a loss without classes")
    value = huber%compute(two, two, reduction="average", stat=stat)
    call check(stat == stat_bad_reduction, "unknown reduction")
    value = huber%compute(two, two, reduction="none", stat=stat)
    call check(stat == stat_bad_reduction, "none into a scalar")
    value = huber%compute(two, two, sample_weight=-two, stat=stat)
    call check(stat == stat_bad_weight, "negative weight")
    value = huber%compute(two, two, sample_weight=0 * two, stat=stat)
    call check(stat == stat_bad_weight_sum, "no weight")
    value = bce%compute(two, two / 2, stat=stat)
    call check(stat == stat_bad_predicted, "probability above 1")
    huber%gamma = 0
    value = huber%compute(two, two, stat=stat)
    call check(stat == stat_bad_parameter, "gamma of 0")
  end subroutine bad_calls

  subroutine derivatives(loss)
    !! Against differences, on shapes with partial tiles, lines beyond a tile, and threads.
    class(base_loss_type), intent(in) :: loss
    integer, parameter :: shapes(2, 4) = reshape([3, 7, 53, 41, 1500, 3, 7, 6001], [2, 4])
    real(dp), parameter :: h = 1e-5_dp
    real(dp), allocatable, dimension(:, :) :: p, y, step, gradient, hessian, above, below
    real(dp) :: value, high, low
    type(traits_type) :: traits
    integer :: k, i

    traits = loss%traits()
    do k = 1, size(shapes, 2)
      associate (n => product(shapes(:, k)))
        p = reshape([(0.15_dp + mod(i, 8) / 10.0_dp, i=1, n)], shapes(:, k))
        y = reshape([(0.12_dp + mod(i, 5) / 5.0_dp, i=1, n)], shapes(:, k))
      end associate
      if (traits%expected_domain == zero_or_one) y = anint(y)
      allocate(step, gradient, hessian, above, below, mold=p)
      step = 0
      step(size(p, 1), :) = h
      call loss%compute_with_gradient(p, y, value, gradient, hessian=hessian)
      call loss%compute_with_gradient(p + step, y, high, above)
      call loss%compute_with_gradient(p - step, y, low, below)
      call check(abs(high - low - 2 * sum(gradient * step)) < 1e-10_dp, "slope of " // loss%name)
      call check(sum(abs(above - below - 2 * hessian * h), mask=step > 0) < 1e-10_dp, &
                 "curvature of " // loss%name)
      call check(abs(loss%compute(real(p, sp), real(y, sp)) - value) < 1e-5_dp * abs(value), &
                 "real32 value of " // loss%name)
      deallocate(step, gradient, hessian, above, below)
    end do
  end subroutine derivatives

end program test_pointwise
