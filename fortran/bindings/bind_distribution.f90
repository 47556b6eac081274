module bind_distribution
  !! What the flat routines below share.
  use, intrinsic :: iso_fortran_env, only: int64
  use athena_py__matching_losses, only: matching_loss_type, recipe_type
  use bind_handle, only: loss_at
  implicit none (type, external)
  private
  public :: recipe_at, reduction_name, threaded

contains

  type(recipe_type) function recipe_at(handle) result(recipe)
    integer(int64), intent(in) :: handle

    select type (loss => loss_at(handle))
    class is (matching_loss_type)
      recipe = loss%recipe()
    end select
  end function recipe_at

  pure character(len=4) function reduction_name(mean)
    integer, intent(in) :: mean

    reduction_name = merge("mean", "sum ", mean /= 0)
  end function reduction_name

  pure logical function threaded(bags, entries)
    !! Whether a stack is large enough for threads to pay.
    integer(int64), intent(in) :: bags, entries

    threaded = bags > 1 .and. bags * (entries + 30) > 30000
  end function threaded

end module bind_distribution

subroutine new_matching_loss(name, normalize, handle)
  use, intrinsic :: iso_fortran_env, only: int64
  use athena_py__loss, only: distance_loss_type, hellinger_surrogate_loss_type, &
    least_squares_loss_type
  use bind_handle, only: new_handle
  implicit none (type, external)
  character(len=32), intent(in) :: name
  integer, intent(in) :: normalize
  integer(int64), intent(out) :: handle

  select case (name)
  case ("least_squares"); handle = new_handle(least_squares_loss_type())
  case ("hellinger_surrogate"); handle = new_handle(hellinger_surrogate_loss_type(normalize /= 0))
  case default; handle = new_handle(distance_loss_type(name, normalize /= 0))
  end select
end subroutine new_matching_loss

subroutine matching_value(handle, mixture, goal, n, value)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__formula, only: not_a_number
  use athena_py__matching_losses, only: recipe_type
  use bind_distribution, only: recipe_at
  implicit none (type, external)
  integer(int64), intent(in) :: handle, n
  real(real64), intent(in) :: mixture(n), goal(n)
  real(real64), intent(out) :: value
  type(recipe_type) :: recipe

  value = not_a_number
  recipe = recipe_at(handle)
  if (n > 0) call recipe%compare(n, mixture, goal, value)
end subroutine matching_value

subroutine energy_value(prevalence, q, m, n, value)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__loss, only: energy_loss_type
  implicit none (type, external)
  integer(int64), intent(in) :: n
  real(real64), intent(in) :: prevalence(n), q(n), m(n, n)
  real(real64), intent(out) :: value
  type(energy_loss_type) :: loss

  value = loss%compute(prevalence, q, m)
end subroutine energy_value

subroutine mixture_value(mean, tau_0, tau_1, prevalence, likelihoods, n, rows, columns, value)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__loss, only: regularized_mixture_nll_loss_type
  use bind_distribution, only: reduction_name
  implicit none (type, external)
  integer, intent(in) :: mean
  integer(int64), intent(in) :: n, rows, columns
  real(real64), intent(in) :: tau_0, tau_1, prevalence(n), likelihoods(columns, rows)
  real(real64), intent(out) :: value
  type(regularized_mixture_nll_loss_type) :: loss

  loss = regularized_mixture_nll_loss_type(tau_0, tau_1, reduction_name(mean))
  value = loss%compute(prevalence, likelihoods, class_dim=merge(1, 2, columns == n))
end subroutine mixture_value

subroutine likelihood_value(mean, likelihood, n, value)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__loss, only: negative_log_likelihood_loss_type
  use bind_distribution, only: reduction_name
  implicit none (type, external)
  integer, intent(in) :: mean
  integer(int64), intent(in) :: n
  real(real64), intent(in) :: likelihood(n)
  real(real64), intent(out) :: value
  type(negative_log_likelihood_loss_type) :: loss

  loss%reduction = reduction_name(mean)
  value = loss%compute(likelihood)
end subroutine likelihood_value

subroutine matching_stacks(handle, bags, n, mixtures, mixture_count, goals, goal_count, wanted, &
                           values, gradients)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__matching_losses, only: recipe_type
  use bind_distribution, only: recipe_at, threaded
  implicit none (type, external)
  integer(int64), intent(in) :: handle, bags, n, mixture_count, goal_count
  real(real64), intent(in) :: mixtures(n, mixture_count), goals(n, goal_count)
  integer, intent(in) :: wanted
  real(real64), intent(out), target :: values(bags), gradients(n, bags * wanted)
  real(real64), pointer, contiguous :: gradient(:)
  type(recipe_type) :: recipe
  integer(int64) :: bag

  recipe = recipe_at(handle)
  !$omp parallel do if(threaded(bags, n)) default(shared) private(gradient)
  do bag = 1, bags
    nullify(gradient)
    if (wanted /= 0) gradient => gradients(:, bag)
    call recipe%compare(n, mixtures(:, min(bag, mixture_count)), goals(:, min(bag, goal_count)), &
                        values(bag), gradient)
  end do
end subroutine matching_stacks

subroutine energy_stacks(bags, n, prevalences, prevalence_count, q, q_count, m, m_count, wanted, &
                         values, gradients)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__loss, only: energy_loss_type
  use bind_distribution, only: threaded
  implicit none (type, external)
  integer(int64), intent(in) :: bags, n, prevalence_count, q_count, m_count
  real(real64), intent(in) :: prevalences(n, prevalence_count), q(n, q_count), m(n, n, m_count)
  integer, intent(in) :: wanted
  real(real64), intent(out), target :: values(bags), gradients(n, bags * wanted)
  real(real64), pointer, contiguous :: gradient(:)
  type(energy_loss_type) :: loss
  integer(int64) :: bag

  !$omp parallel do if(threaded(bags, n * n)) default(shared) private(gradient)
  do bag = 1, bags
    nullify(gradient)
    if (wanted /= 0) gradient => gradients(:, bag)
    call loss%compute_with_gradient(prevalences(:, min(bag, prevalence_count)), &
                                    q(:, min(bag, q_count)), m(:, :, min(bag, m_count)), &
                                    values(bag), gradient)
  end do
end subroutine energy_stacks

subroutine mixture_stacks(mean, tau_0, tau_1, bags, n, prevalences, prevalence_count, likelihoods, &
                          likelihood_count, items, class_dim, wanted, values, gradients)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__loss, only: regularized_mixture_nll_loss_type
  use bind_distribution, only: reduction_name, threaded
  implicit none (type, external)
  integer, intent(in) :: mean, class_dim, wanted
  real(real64), intent(in) :: tau_0, tau_1
  integer(int64), intent(in) :: bags, n, prevalence_count, likelihood_count, items
  real(real64), intent(in) :: prevalences(n, prevalence_count)
  real(real64), intent(in) :: likelihoods(merge(n, items, class_dim == 1), &
                                          merge(items, n, class_dim == 1), likelihood_count)
  real(real64), intent(out), target :: values(bags), gradients(n, bags * wanted)
  real(real64), pointer, contiguous :: gradient(:)
  type(regularized_mixture_nll_loss_type) :: loss
  integer(int64) :: bag

  loss = regularized_mixture_nll_loss_type(tau_0, tau_1, reduction_name(mean))
  !$omp parallel do if(threaded(bags, n * items)) default(shared) private(gradient)
  do bag = 1, bags
    nullify(gradient)
    if (wanted /= 0) gradient => gradients(:, bag)
    call loss%compute_with_gradient(prevalences(:, min(bag, prevalence_count)), &
                                    likelihoods(:, :, min(bag, likelihood_count)), values(bag), &
                                    gradient, class_dim)
  end do
end subroutine mixture_stacks

subroutine likelihood_stack(mean, bags, n, likelihoods, wanted, values, gradients)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__loss, only: negative_log_likelihood_loss_type
  use bind_distribution, only: reduction_name, threaded
  implicit none (type, external)
  integer, intent(in) :: mean, wanted
  integer(int64), intent(in) :: bags, n
  real(real64), intent(in) :: likelihoods(n, bags)
  real(real64), intent(out), target :: values(bags), gradients(n, bags * wanted)
  real(real64), pointer, contiguous :: gradient(:)
  type(negative_log_likelihood_loss_type) :: loss
  integer(int64) :: bag

  loss%reduction = reduction_name(mean)
  !$omp parallel do if(threaded(bags, n)) default(shared) private(gradient)
  do bag = 1, bags
    nullify(gradient)
    if (wanted /= 0) gradient => gradients(:, bag)
    call loss%compute_with_gradient(likelihoods(:, bag), values(bag), gradient)
  end do
end subroutine likelihood_stack
