module bind_prevalence
  !! What the flat routines below share.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__loss, only: energy_loss_type, regularized_mixture_nll_loss_type
  use bind_distribution, only: reduction_name
  use bind_handle, only: loss_at
  implicit none (type, external)
  private
  public :: choose_loss

contains

  subroutine choose_loss(handle, mean, tau_0, tau_1, has_goal, loss)
    integer(int64), intent(in) :: handle
    integer, intent(in) :: mean
    real(real64), intent(in) :: tau_0, tau_1
    logical, intent(in) :: has_goal
    class(*), allocatable, intent(out) :: loss

    if (handle /= 0) then
      associate (held => loss_at(handle))
        allocate(loss, source=held)
      end associate
    else if (has_goal) then
      allocate(energy_loss_type :: loss)
    else
      allocate(loss, source=regularized_mixture_nll_loss_type(tau_0, tau_1, reduction_name(mean)))
    end if
  end subroutine choose_loss

end module bind_prevalence

subroutine solve_bags(handle, mean, tau_0, tau_1, bags, rows, classes, matrices, goals, ends, &
                      starts, improve, matrix_size, goal_size, end_size, start_size, prevalence, &
                      loss, gap, converged, convex, stat, bad_bag)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__prevalence, only: batch_type, solve_batch
  use bind_prevalence, only: choose_loss
  implicit none (type, external)
  integer(int64), intent(in) :: handle, bags, rows, classes
  integer(int64), intent(in) :: matrix_size, goal_size, end_size, start_size
  integer, intent(in) :: mean, improve
  real(real64), intent(in) :: tau_0, tau_1
  real(real64), intent(in), target :: matrices(classes, matrix_size / classes)
  real(real64), intent(in), target :: goals(rows, goal_size / rows)
  real(real64), intent(in), target :: starts(classes, start_size / classes)
  integer(int64), intent(in), target :: ends(end_size)
  real(real64), intent(out), target :: prevalence(classes, bags), loss(bags), gap(bags)
  logical, intent(out), target :: converged(bags)
  integer, intent(out) :: convex, stat
  integer(int64), intent(out) :: bad_bag
  class(*), allocatable :: chosen
  type(batch_type) :: batch

  call choose_loss(handle, mean, tau_0, tau_1, goal_size > 0, chosen)
  batch = batch_type(matrices, rows, improve=improve /= 0, mean=mean /= 0, prevalence=prevalence, &
                     loss=loss, gap=gap, converged=converged)
  if (goal_size > 0) batch%targets => goals
  if (end_size > 0) batch%ends => ends
  if (start_size > 0) batch%starts => starts
  call solve_batch(chosen, batch)
  stat = batch%stat
  bad_bag = batch%bad_bag - 1
  convex = merge(1, 0, batch%convex)
end subroutine solve_bags

subroutine differentiate_bag(handle, mean, tau_0, tau_1, rows, classes, matrix, goal, p, wanted, &
                             goal_size, value, gradient, hessian)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__prevalence, only: batch_type, differentiate
  use bind_prevalence, only: choose_loss
  implicit none (type, external)
  integer(int64), intent(in) :: handle, rows, classes, goal_size
  integer, intent(in) :: mean, wanted
  real(real64), intent(in) :: tau_0, tau_1
  real(real64), intent(in), target :: matrix(classes, rows), goal(goal_size, 1), p(classes, 1)
  real(real64), intent(out) :: value, gradient(classes), hessian(classes, classes * wanted)
  class(*), allocatable :: chosen
  type(batch_type) :: batch

  call choose_loss(handle, mean, tau_0, tau_1, goal_size > 0, chosen)
  batch = batch_type(matrix, rows, starts=p, mean=mean /= 0)
  if (goal_size > 0) batch%targets => goal
  if (wanted /= 0) then
    call differentiate(chosen, batch, value, gradient, hessian)
  else
    call differentiate(chosen, batch, value, gradient)
  end if
end subroutine differentiate_bag
