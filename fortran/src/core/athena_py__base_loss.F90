module athena_py__base_loss
  !! The type that every loss extends: a formula, and the calls that apply it to whole arrays.
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_loc
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  use athena_py__formula, only: formula_type, not_a_number, traits_type
  use athena_py__status, only: stat_bad_reduction, stat_bad_shape, stat_ok
  use athena_py__sweep32, only: sweep32 => sweep
  use athena_py__sweep64, only: sweep64 => sweep
  use athena_py__task, only: array_type, outcome_type, reduce_mean, reduce_none, reduce_sum, &
    task_type
  implicit none (type, external)
  private
  public :: base_loss_type

  type, abstract, extends(formula_type) :: base_loss_type
  contains
    procedure, non_overridable :: run
    procedure, private :: value32, value64, value_labels32, value_labels64
    procedure, private :: gradient32, gradient64, gradient_labels32, gradient_labels64
    generic :: compute => value32, value64, value_labels32, value_labels64
    generic :: compute_with_gradient => gradient32, gradient64, gradient_labels32, gradient_labels64
  end type base_loss_type

contains

  subroutine run(this, task, outcome)
    !! Where `compute`, `compute_with_gradient` and Python all arrive.
    class(base_loss_type), intent(in) :: this
    type(task_type), intent(in) :: task
    type(outcome_type), intent(out) :: outcome

    if (task%predicted%bytes == 4) then
      call sweep32(this, task, outcome)
    else
      call sweep64(this, task, outcome)
    end if
  end subroutine run

  type(task_type) function new_task(loss, extents, reduction) result(task)
    class(base_loss_type), intent(in) :: loss
    integer(int64), intent(in) :: extents(:)  !! Of `predicted`
    character(len=*), intent(in), optional :: reduction
    type(traits_type) :: traits

    traits = loss%traits()
    if (size(extents) > 1) then
      task%elements = product(extents(:size(extents) - 1))
      task%samples = extents(size(extents))
    else if (traits%per_sample) then
      task%elements = product(extents)
    else
      task%samples = product(extents)
    end if
    if (.not. present(reduction)) return
    select case (reduction)
    case ("mean")
      task%reduction = reduce_mean
    case ("sum")
      task%reduction = reduce_sum
    case ("none")
      task%reduction = reduce_none
    case default
      task%reduction = 0
    end select
  end function new_task

  pure logical function same(extents, others)
    integer(int64), intent(in) :: extents(:), others(:)

    same = size(extents) == size(others)
    if (same) same = all(extents == others)
  end function same

#define BITS 32
#include "compute.inc"
#define BITS 64
#include "compute.inc"

end module athena_py__base_loss
