module athena_py__loss
  !! The public module. Its name differs from athena's, so that one program can link both.
  use athena_py__base_loss, only: base_loss_type
  use athena_py__class_losses, only: bce_loss_type, cce_loss_type, focal_loss_type, &
    hinge_loss_type, kl_div_loss_type, nll_loss_type, no_alpha
  use athena_py__deviance_losses, only: gamma_loss_type, poisson_loss_type, tweedie_loss_type
  use athena_py__energy_loss, only: energy_loss_type
  use athena_py__formula, only: any_real, non_negative, positive, traits_type, unit_interval, &
    zero_or_one
  use athena_py__likelihood_losses, only: mixture_negative_log_likelihood_loss_type, &
    negative_log_likelihood_loss_type, regularized_mixture_nll_loss_type
  use athena_py__matching_losses, only: distance_loss_type, hellinger_surrogate_loss_type, &
    least_squares_loss_type
  use athena_py__prevalence, only: solve_prevalence
  use athena_py__residual_losses, only: cauchy_loss_type, huber_loss_type, log_cosh_loss_type, &
    mae_loss_type, mse_loss_type, pseudo_huber_loss_type, quantile_loss_type, &
    smooth_l1_loss_type, tukey_loss_type
  use athena_py__status, only: stat_bad_expected, stat_bad_parameter, stat_bad_predicted, &
    stat_bad_reduction, stat_bad_shape, stat_bad_weight, stat_bad_weight_sum, stat_no_memory, &
    stat_ok
  implicit none (type, external)
  public
end module athena_py__loss
