  ! The public calls in one precision. Arrays are (samples) or (elements, samples); a loss whose
  ! elements are classes takes a vector as one sample. Labels count from 1. Outputs are targets
  ! because otherwise gfortran 16, when it optimises a caller, may take them to be unchanged.

  function value/**/BITS(this, predicted, expected, sample_weight, reduction, stat) result(value)
    integer, parameter :: wp = real/**/BITS
    class(base_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: predicted(..), expected(..)
    real(wp), intent(in), optional, contiguous :: sample_weight(:)
    character(len=*), intent(in), optional :: reduction  !! "mean" or "sum"
    integer, intent(out), optional :: stat
    real(wp) :: value

    call apply/**/BITS(this, predicted, value, sample_weight, reduction, stat, expected=expected)
  end function value/**/BITS

  function value_labels/**/BITS(this, predicted, expected, sample_weight, reduction, stat) &
      result(value)
    integer, parameter :: wp = real/**/BITS
    class(base_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: predicted(..)
    integer, intent(in) :: expected(:)
    real(wp), intent(in), optional, contiguous :: sample_weight(:)
    character(len=*), intent(in), optional :: reduction
    integer, intent(out), optional :: stat
    real(wp) :: value

    call apply/**/BITS(this, predicted, value, sample_weight, reduction, stat, labels=expected)
  end function value_labels/**/BITS

  subroutine gradient/**/BITS(this, predicted, expected, value, gradient, sample_weight, &
                             reduction, stat, hessian)
    integer, parameter :: wp = real/**/BITS
    class(base_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: predicted(..), expected(..)
    real(wp), intent(out), contiguous, target :: value(..)  !! A scalar, but an array under "none"
    real(wp), intent(out), contiguous, target :: gradient(..)
    real(wp), intent(in), optional, contiguous :: sample_weight(:)
    character(len=*), intent(in), optional :: reduction  !! "mean", "sum" or "none"
    integer, intent(out), optional :: stat
    real(wp), intent(out), contiguous, optional, target :: hessian(..)  !! Its diagonal

    call apply/**/BITS(this, predicted, value, sample_weight, reduction, stat, gradient, hessian, &
                      expected=expected)
  end subroutine gradient/**/BITS

  subroutine gradient_labels/**/BITS(this, predicted, expected, value, gradient, sample_weight, &
                                    reduction, stat, hessian)
    integer, parameter :: wp = real/**/BITS
    class(base_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: predicted(..)
    integer, intent(in) :: expected(:)
    real(wp), intent(out), contiguous, target :: value(..), gradient(..)
    real(wp), intent(in), optional, contiguous :: sample_weight(:)
    character(len=*), intent(in), optional :: reduction
    integer, intent(out), optional :: stat
    real(wp), intent(out), contiguous, optional, target :: hessian(..)

    call apply/**/BITS(this, predicted, value, sample_weight, reduction, stat, gradient, hessian, &
                      labels=expected)
  end subroutine gradient_labels/**/BITS

  subroutine apply/**/BITS(this, predicted, value, weights, reduction, stat, gradient, hessian, &
                          expected, labels)
    !! Checks the shapes and runs the task. After any failure, every output is NaN.
    integer, parameter :: wp = real/**/BITS, bytes = storage_size(1.0_wp) / 8
    class(base_loss_type), intent(in) :: this
    real(wp), intent(in), target :: predicted(..)
    real(wp), intent(out), target :: value(..)
    real(wp), intent(in), optional, contiguous, target :: weights(:)
    character(len=*), intent(in), optional :: reduction
    integer, intent(out), optional :: stat
    real(wp), intent(out), optional, target :: gradient(..), hessian(..)
    real(wp), intent(in), optional, target :: expected(..)
    integer, intent(in), optional, contiguous, target :: labels(:)
    type(task_type) :: task
    type(traits_type) :: traits
    type(outcome_type) :: outcome

    traits = this%traits()
    task = new_task(this, shape(predicted, int64), reduction)
    task%predicted = like_predicted(predicted)
    if (present(expected)) task%expected = like_predicted(expected)
    if (present(gradient)) task%gradient = like_predicted(gradient)
    if (present(hessian)) task%hessian = like_predicted(hessian)
    if (present(weights)) task%weights = per_sample(weights)
    if (present(labels)) then
      if (size(labels, kind=int64) /= task%samples) outcome%stat = stat_bad_shape
      task%labels = array_type(c_loc(labels), storage_size(labels) / 8)
    end if
    if ((task%reduction == reduce_none) .neqv. rank(value) > 0) then
      outcome%stat = stat_bad_reduction
    else if (task%reduction == reduce_none .and. traits%per_sample) then
      task%values = per_sample(value)
    else if (task%reduction == reduce_none) then
      task%values = like_predicted(value)
    end if

    if (outcome%stat == stat_ok) call this%run(task, outcome)
    if (present(stat)) stat = outcome%stat
    if (outcome%stat /= stat_ok) then
      call fill(value, not_a_number)
      if (present(gradient)) call fill(gradient, not_a_number)
      if (present(hessian)) call fill(hessian, not_a_number)
    else if (rank(value) == 0) then
      call fill(value, outcome%total)
    end if

  contains

    type(array_type) function like_predicted(x)
      real(wp), intent(in), target :: x(..)

      if (.not. same(shape(x, int64), shape(predicted, int64))) outcome%stat = stat_bad_shape
      like_predicted = array_type(c_loc(x), bytes)
    end function like_predicted

    type(array_type) function per_sample(x)
      real(wp), intent(in), target :: x(..)

      if (size(x, kind=int64) /= task%samples) outcome%stat = stat_bad_shape
      per_sample = array_type(c_loc(x), bytes)
    end function per_sample

    subroutine fill(x, number)
      real(wp), intent(inout), target :: x(..)
      real(real64), intent(in) :: number
      real(wp), pointer :: flat(:)

      call c_f_pointer(c_loc(x), flat, [size(x, kind=int64)])
      flat = real(number, wp)
    end subroutine fill

  end subroutine apply/**/BITS
#undef BITS
