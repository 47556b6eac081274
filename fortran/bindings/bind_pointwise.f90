module bind_pointwise
  !! What the flat routines below share.
  use, intrinsic :: iso_c_binding, only: c_loc
  use, intrinsic :: iso_fortran_env, only: int8, real64
  use athena_py__loss, only: base_loss_type, traits_type
  use athena_py__pace, only: pace_type
  use athena_py__task, only: array_type
  implicit none (type, external)
  private
  public :: array_at

  type(pace_type), public, target :: pace  !! Each Python thread has its own
  !$omp threadprivate(pace)

  type, public, extends(base_loss_type) :: tabulated_loss_type
    !! Takes values as `predicted` and slopes as `expected`, so that a loss evaluated in Python is
    !! weighted and reduced by the shared loop.
    logical :: per_sample = .false.
  contains
    procedure :: evaluate, traits
  end type tabulated_loss_type

contains

  type(array_type) function array_at(first, layout)
    integer(int8), intent(in), target :: first
    integer, intent(in) :: layout  !! As kernels.pyf defines it

    array_at = array_type(c_loc(first), abs(layout), layout < 0)
  end function array_at

  subroutine evaluate(this, predicted, expected, value, slope, curvature)
    class(tabulated_loss_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)

    value = predicted
    slope = expected
    curvature = 0
  end subroutine evaluate

  pure type(traits_type) function traits(this)
    class(tabulated_loss_type), intent(in) :: this

    traits = traits_type(per_sample=this%per_sample)
  end function traits

end module bind_pointwise

subroutine new_loss(name, p, handle)
  !! The table of pointwise losses. `p` holds the Python class's parameters, in their order.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  ! allow(use-all)
  use athena_py__loss
  use bind_handle, only: new_handle
  use bind_pointwise, only: tabulated_loss_type
  implicit none (type, external)
  character(len=32), intent(in) :: name
  real(real64), intent(in) :: p(4)
  integer(int64), intent(out) :: handle

  select case (name)
  case ("huber"); handle = new_handle(huber_loss_type(p(1)))
  case ("mse"); handle = new_handle(mse_loss_type())
  case ("mae"); handle = new_handle(mae_loss_type())
  case ("smooth_l1"); handle = new_handle(smooth_l1_loss_type(p(1)))
  case ("pseudo_huber"); handle = new_handle(pseudo_huber_loss_type(p(1)))
  case ("log_cosh"); handle = new_handle(log_cosh_loss_type())
  case ("cauchy"); handle = new_handle(cauchy_loss_type(p(1)))
  case ("tukey"); handle = new_handle(tukey_loss_type(p(1)))
  case ("quantile"); handle = new_handle(quantile_loss_type(p(1)))
  case ("poisson"); handle = new_handle(poisson_loss_type())
  case ("gamma"); handle = new_handle(gamma_loss_type())
  case ("tweedie"); handle = new_handle(tweedie_loss_type(p(1)))
  case ("bce"); handle = new_handle(bce_loss_type(p(1) /= 0, p(2)))
  case ("cce"); handle = new_handle(cce_loss_type(p(1) /= 0, p(2)))
  case ("class_nll"); handle = new_handle(nll_loss_type())
  case ("kl_div"); handle = new_handle(kl_div_loss_type(p(1)))
  case ("hinge"); handle = new_handle(hinge_loss_type())
  case ("focal"); handle = new_handle(focal_loss_type(p(1), p(2), p(3) /= 0, p(4)))
  case ("tabulated"); handle = new_handle(tabulated_loss_type(per_sample=p(1) /= 0))
  case default; handle = 0
  end select
end subroutine new_loss

subroutine free_loss(handle)
  use, intrinsic :: iso_fortran_env, only: int64
  use bind_handle, only: free_handle
  implicit none (type, external)
  integer(int64), intent(in) :: handle

  if (handle /= 0) call free_handle(handle)
end subroutine free_loss

subroutine get_domains(handle, predicted, expected)
  use, intrinsic :: iso_fortran_env, only: int64
  use athena_py__loss, only: base_loss_type, traits_type
  use bind_handle, only: loss_at
  implicit none (type, external)
  integer(int64), intent(in) :: handle
  integer, intent(out) :: predicted, expected
  class(base_loss_type), pointer :: loss
  type(traits_type) :: traits

  loss => loss_at(handle)
  traits = loss%traits()
  predicted = traits%predicted_domain
  expected = traits%expected_domain
end subroutine get_domains

subroutine apply_loss(handle, reduction, elements, samples, labelled, predicted, step1, expected, &
                      step2, weights, values, gradient, hessian, l1, l2, l3, l4, l5, l6, total, &
                      stat, element, sample)
  use, intrinsic :: iso_fortran_env, only: int8, int64, real64
  use athena_py__base_loss, only: base_loss_type
  use athena_py__task, only: outcome_type, task_type
  use bind_handle, only: loss_at
  use bind_pointwise, only: array_at, pace
  implicit none (type, external)
  integer(int64), intent(in) :: handle, elements, samples, step1, step2
  integer, intent(in) :: reduction, labelled
  integer(int8), intent(in), target :: predicted, expected, weights
  integer(int8), intent(inout), target :: values, gradient, hessian
  integer, intent(in) :: l1, l2, l3, l4, l5, l6  !! The layouts of those six arrays
  real(real64), intent(out) :: total
  integer, intent(out) :: stat
  integer(int64), intent(out) :: element, sample
  class(base_loss_type), pointer :: loss
  type(task_type) :: task
  type(outcome_type) :: outcome

  task = task_type(elements, samples, reduction, 0, array_at(predicted, l1), &
                   array_at(expected, merge(l2, 0, labelled == 0)), &
                   array_at(expected, merge(0, l2, labelled == 0)), array_at(weights, l3), &
                   array_at(values, l4), array_at(gradient, l5), array_at(hessian, l6), pace)
  task%predicted%step = step1
  task%expected%step = step2
  loss => loss_at(handle)
  call loss%run(task, outcome)
  total = outcome%total
  stat = outcome%stat
  element = outcome%element
  sample = outcome%sample
end subroutine apply_loss

subroutine set_reduction(handle, reduction)
  use, intrinsic :: iso_fortran_env, only: int64
  use bind_handle, only: box_at, box_type
  implicit none (type, external)
  integer(int64), intent(in) :: handle
  integer, intent(in) :: reduction
  type(box_type), pointer :: box

  box => box_at(handle)
  box%reduction = reduction
end subroutine set_reduction

subroutine apply_plain(handle, wanted, predicted, expected, weights, output, bytes, &
                       weight_bytes, form, elements, samples, total)
  !! Gives NaN if anything is amiss; Python then finds the cause through apply_loss.
  use, intrinsic :: iso_c_binding, only: c_loc
  use, intrinsic :: iso_fortran_env, only: int8, int64, real64
  use athena_py__formula, only: not_a_number, traits_type
  use athena_py__status, only: stat_ok
  use athena_py__task, only: array_type, outcome_type, reduce_none, task_type
  use bind_handle, only: box_at, box_type
  use bind_pointwise, only: pace
  implicit none (type, external)
  integer, parameter :: values = 1, gradient = 2, hessian = 3  ! As in losses/_plain.py
  integer(int64), intent(in) :: handle, elements, samples
  integer, intent(in) :: wanted, bytes, weight_bytes, form
  integer(int8), intent(in), target :: predicted, expected, weights
  integer(int8), intent(inout), target :: output
  real(real64), intent(out) :: total
  type(box_type), pointer :: box
  type(traits_type) :: traits
  type(task_type) :: task
  type(outcome_type) :: outcome

  total = not_a_number
  box => box_at(handle)
  if (form == 0 .or. ((box%reduction == reduce_none) .neqv. (wanted == values))) return
  traits = box%loss%traits()
  if (traits%per_sample .and. form /= 2 .and. form /= -1) return
  task%elements = elements
  task%samples = samples
  task%reduction = box%reduction
  task%first_label = 0
  task%predicted = array_type(c_loc(predicted), bytes)
  task%weights = array_type(c_loc(weights), weight_bytes)
  if (form > 0) task%expected = array_type(c_loc(expected), bytes)
  if (form < 0) task%labels = array_type(c_loc(expected), 8)
  if (wanted == values) task%values = array_type(c_loc(output), bytes)
  if (wanted == gradient) task%gradient = array_type(c_loc(output), bytes)
  if (wanted == hessian) task%hessian = array_type(c_loc(output), bytes)
  task%pace => pace
  call box%loss%run(task, outcome)
  if (outcome%stat == stat_ok) total = outcome%total
end subroutine apply_plain
