module athena_py__pointwise_kinds
  !! What the solver knows of the built-in pointwise losses. An extension of one may be anything.
  use, intrinsic :: iso_fortran_env, only: wp => real64
  use athena_py__base_loss, only: base_loss_type
  use athena_py__class_losses, only: cce_loss_type, kl_div_loss_type
  use athena_py__formula, only: formula_type
  use athena_py__residual_losses, only: cauchy_loss_type, huber_loss_type, log_cosh_loss_type, &
    mse_loss_type, pseudo_huber_loss_type, smooth_l1_loss_type, tukey_loss_type
  implicit none (type, external)
  private
  public :: is_cross_entropy, is_residual, reach

contains

  pure logical function is_cross_entropy(loss)
    class(base_loss_type), intent(in) :: loss

    select type (loss)
    type is (cce_loss_type); is_cross_entropy = .true.
    type is (kl_div_loss_type); is_cross_entropy = .true.
    class default; is_cross_entropy = .false.
    end select
  end function is_cross_entropy

  pure logical function is_residual(loss)
    !! Whether it is a smooth loss of predicted - expected alone.
    class(base_loss_type), intent(in) :: loss

    select type (loss)
    type is (cauchy_loss_type); is_residual = .true.
    type is (huber_loss_type); is_residual = .true.
    type is (log_cosh_loss_type); is_residual = .true.
    type is (mse_loss_type); is_residual = .true.
    type is (pseudo_huber_loss_type); is_residual = .true.
    type is (smooth_l1_loss_type); is_residual = .true.
    type is (tukey_loss_type); is_residual = .true.
    class default; is_residual = .false.
    end select
  end function is_residual

  real(wp) function reach(loss, extent)
    !! Well beyond the residuals, up to `extent`, over which such a loss keeps its curvature at 0.
    !! Counting that curvature any further would make the solver settle for too large a gap.
    class(formula_type), intent(in) :: loss
    real(wp), intent(in) :: extent
    integer :: i
    real(wp), parameter :: parts(*) = [0.0_wp, (0.25_wp**i, i=0, 30)]
    real(wp), dimension(size(parts)) :: value, slope, curvature

    call loss%evaluate(extent * parts, 0 * parts, value, slope, curvature)
    reach = 100 * maxval(abs(slope)) / curvature(1)
    if (.not. reach < extent) reach = huge(reach)
  end function reach

end module athena_py__pointwise_kinds
