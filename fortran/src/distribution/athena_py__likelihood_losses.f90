module athena_py__likelihood_losses
  !! Negative log-likelihoods: of given likelihoods, and of a mixture of classes.
  use, intrinsic :: iso_fortran_env, only: int64, wp => real64
  use athena_py__class_losses, only: cce_loss_type
  use athena_py__formula, only: not_a_number, real_value
  use athena_py__matching_losses, only: mass_floor
  use athena_py__status, only: stat_bad_expected, stat_bad_parameter, stat_bad_predicted, &
    stat_bad_reduction, stat_bad_shape, stat_ok
  use athena_py__sums, only: inner_product, total
  use athena_py__vectors, only: vector_bits
  implicit none (type, external)
  private

  integer, parameter :: piece = 128
  real(wp), parameter :: ones(piece) = 1

  type, public, abstract :: likelihood_loss_type
    character(len=8) :: reduction = "mean"  !! Or "sum"
  contains
    procedure :: check, weight, add_penalty
  end type likelihood_loss_type

  type, public, extends(likelihood_loss_type) :: negative_log_likelihood_loss_type
  contains
    procedure :: compute => plain_value, compute_with_gradient => plain_gradient
  end type negative_log_likelihood_loss_type

  type, public, extends(likelihood_loss_type) :: mixture_negative_log_likelihood_loss_type
  contains
    procedure :: compute => mixture_value, compute_with_gradient => mixture_gradient
  end type mixture_negative_log_likelihood_loss_type

  type, public, extends(mixture_negative_log_likelihood_loss_type) :: &
    regularized_mixture_nll_loss_type
    real(wp) :: tau_0 = 0  !! Weighs half the squared first differences of the prevalence
    real(wp) :: tau_1 = 0  !! And of the second differences
  contains
    procedure :: check => check_regularized, add_penalty => add_roughness
  end type regularized_mixture_nll_loss_type
  interface regularized_mixture_nll_loss_type
    module procedure new_regularized
  end interface regularized_mixture_nll_loss_type

contains

  pure type(regularized_mixture_nll_loss_type) function new_regularized(tau_0, tau_1, reduction) &
      result(loss)
    class(*), intent(in), optional :: tau_0, tau_1
    character(len=*), intent(in), optional :: reduction

    if (present(tau_0)) loss%tau_0 = real_value(tau_0)
    if (present(tau_1)) loss%tau_1 = real_value(tau_1)
    if (present(reduction)) loss%reduction = reduction
  end function new_regularized

  pure integer function check(this) result(stat)
    class(likelihood_loss_type), intent(in) :: this

    stat = merge(stat_ok, stat_bad_reduction, this%reduction == "mean" .or. this%reduction == "sum")
  end function check

  pure integer function check_regularized(this) result(stat)
    class(regularized_mixture_nll_loss_type), intent(in) :: this

    associate (taus => [this%tau_0, this%tau_1])
      stat = merge(check(this), stat_bad_parameter, all(taus >= 0 .and. taus <= huge(taus)))
    end associate
  end function check_regularized

  pure real(wp) function weight(this, items)
    !! What each item counts for.
    class(likelihood_loss_type), intent(in) :: this
    integer(int64), intent(in) :: items

    weight = 1
    if (this%reduction == "mean") weight = weight / max(items, 1_int64)
  end function weight

  pure subroutine add_penalty(this, p, value, gradient)
    !! Adds a quadratic form in the prevalence; by default none.
    class(likelihood_loss_type), intent(in) :: this
    real(wp), intent(in) :: p(:)
    real(wp), intent(inout) :: value
    real(wp), intent(inout), optional :: gradient(:)
  end subroutine add_penalty

  pure subroutine add_roughness(this, p, value, gradient)
    class(regularized_mixture_nll_loss_type), intent(in) :: this
    real(wp), intent(in) :: p(:)
    real(wp), intent(inout) :: value
    real(wp), intent(inout), optional :: gradient(:)
    real(wp), parameter :: first(2) = [-1, 1], second(3) = [1, -2, 1]
    real(wp) :: difference
    integer :: k

    do k = 1, merge(size(p) - 1, 0, this%tau_0 > 0)
      difference = dot_product(first, p(k:k + 1))
      value = value + 0.5_wp * this%tau_0 * difference**2
      if (present(gradient)) gradient(k:k + 1) = gradient(k:k + 1) + this%tau_0 * difference * first
    end do
    do k = 1, merge(size(p) - 2, 0, this%tau_1 > 0)
      difference = dot_product(second, p(k:k + 2))
      value = value + 0.5_wp * this%tau_1 * difference**2
      if (.not. present(gradient)) cycle
      gradient(k:k + 2) = gradient(k:k + 2) + this%tau_1 * difference * second
    end do
  end subroutine add_roughness

  real(wp) function plain_value(this, likelihood, stat) result(value)
    class(negative_log_likelihood_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: likelihood(:)
    integer, intent(out), optional :: stat

    call this%compute_with_gradient(likelihood, value, stat=stat)
  end function plain_value

  subroutine plain_gradient(this, likelihood, value, gradient, stat)
    class(negative_log_likelihood_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: likelihood(:)
    real(wp), intent(out) :: value
    real(wp), intent(out), contiguous, optional :: gradient(:)
    integer, intent(out), optional :: stat
    real(wp) :: slopes(piece)
    integer(int64) :: items, first, last
    integer :: status, n

    items = size(likelihood, kind=int64)
    status = merge(this%check(), stat_bad_shape, items > 0)
    if (present(gradient)) then
      if (size(gradient, kind=int64) /= items) status = stat_bad_shape
    end if
    value = 0
    do first = 1, items, piece
      last = min(first + piece - 1, items)
      n = int(last - first + 1)
      if (outside(int(n, int64), likelihood(first:last))) status = stat_bad_predicted
      if (status /= stat_ok) exit
      call add_items(n, likelihood(first:last), this%weight(items), value, slopes)
      if (present(gradient)) gradient(first:last) = slopes(:n)
    end do
    call finish(status, value, gradient, stat)
  end subroutine plain_gradient

  real(wp) function mixture_value(this, prevalence, likelihoods, class_dim, stat) result(value)
    class(mixture_negative_log_likelihood_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: prevalence(:), likelihoods(:, :)
    integer, intent(in), optional :: class_dim
    integer, intent(out), optional :: stat

    call this%compute_with_gradient(prevalence, likelihoods, value, class_dim=class_dim, stat=stat)
  end function mixture_value

  subroutine mixture_gradient(this, prevalence, likelihoods, value, gradient, class_dim, stat)
    class(mixture_negative_log_likelihood_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: prevalence(:)
    real(wp), intent(in), contiguous :: likelihoods(:, :)  !! (classes, items)
    real(wp), intent(out) :: value
    real(wp), intent(out), contiguous, optional :: gradient(:)
    integer, intent(in), optional :: class_dim  !! 2 if `likelihoods` is (items, classes)
    integer, intent(out), optional :: stat
    real(wp) :: mixture(piece), slopes(piece)
    integer(int64) :: items, first, last, i
    integer :: status, dim, n, k
    logical :: sound

    dim = 1
    if (present(class_dim)) dim = class_dim
    status = this%check()
    if (dim /= 1 .and. dim /= 2) status = stat_bad_shape
    dim = merge(2, 1, dim == 2)
    items = size(likelihoods, 3 - dim, int64)
    if (size(prevalence) /= size(likelihoods, dim)) status = stat_bad_shape
    if (size(likelihoods, kind=int64) == 0) status = stat_bad_shape
    if (outside(size(prevalence, kind=int64), prevalence)) status = stat_bad_predicted
    if (present(gradient)) then
      if (size(gradient) /= size(prevalence)) status = stat_bad_shape
      gradient = 0
    end if
    value = 0
    do first = 1, items, piece
      if (status /= stat_ok) exit
      last = min(first + piece - 1, items)
      n = int(last - first + 1)
      if (dim == 1) then
        call mix_items(size(prevalence), n, prevalence, likelihoods(:, first:last), mixture, sound)
        if (.not. sound) then
          if (outside(n * size(prevalence, kind=int64), likelihoods(:, first:last))) then
            status = stat_bad_expected
          end if
        end if
      else
        mixture(:n) = 0
        do k = 1, size(prevalence)
          if (outside(int(n, int64), likelihoods(first:last, k))) status = stat_bad_expected
          mixture(:n) = mixture(:n) + prevalence(k) * likelihoods(first:last, k)
        end do
      end if
      call add_items(n, mixture, this%weight(items), value, slopes)
      if (.not. present(gradient)) cycle
      if (dim == 1) then
        do i = first, last
          gradient = gradient + slopes(i - first + 1) * likelihoods(:, i)
        end do
      else
        do k = 1, size(prevalence)
          gradient(k) = gradient(k) + inner_product(slopes(:n), likelihoods(first:last, k))
        end do
      end if
    end do
    if (status == stat_ok) call this%add_penalty(prevalence, value, gradient)
    call finish(status, value, gradient, stat)
  end subroutine mixture_gradient

  pure subroutine mix_items(classes, n, p, likelihoods, mixture, sound)
    integer, intent(in) :: classes, n
    real(wp), intent(in) :: p(classes), likelihoods(classes, n)
    real(wp), intent(out) :: mixture(n)
    logical, intent(out) :: sound  !! If true, no likelihood is negative or infinite
    integer, parameter :: lanes = vector_bits / 64
    real(wp) :: parts(lanes, piece), last_p(lanes), part(lanes)
    integer(int64) :: signs(lanes), whole, first, i, k

    sound = .false.
    if (classes == 2) then
      mixture = p(1) * likelihoods(1, :) + p(2) * likelihoods(2, :)
    else if (classes < lanes) then
      mixture = 0
      do k = 1, classes
        mixture = mixture + p(k) * likelihoods(k, :)
      end do
    else
      ! An item's last vector overlaps the one before, and gives no weight to what they share.
      whole = (classes - 1) / lanes * lanes
      last_p = p(classes - lanes + 1:)
      last_p(:whole + lanes - classes) = 0
      signs = 0
      do i = 1, n
        !GCC$ unroll 1
        do k = 1, lanes
          part(k) = last_p(k) * likelihoods(classes - lanes + k, i)
          signs(k) = ior(signs(k), transfer(likelihoods(classes - lanes + k, i), i))
        end do
        !GCC$ unroll 1
        do first = 0, whole - 1, lanes
          !GCC$ unroll 1
          do k = 1, lanes
            part(k) = part(k) + p(first + k) * likelihoods(first + k, i)
            signs(k) = ior(signs(k), transfer(likelihoods(first + k, i), i))
          end do
        end do
        parts(:, i) = part
      end do
      mixture = sum(parts(:, :n), 1)
      sound = iany(signs) >= 0 .and. abs(total(n, mixture)) <= huge(part)
    end if
  end subroutine mix_items

  subroutine add_items(n, likelihood, weight, value, slopes)
    !! An item's loss is the cross-entropy of a target of 1.
    integer, intent(in) :: n
    real(wp), intent(in) :: likelihood(n), weight
    real(wp), intent(inout) :: value
    real(wp), intent(out) :: slopes(n)
    type(cce_loss_type) :: entropy
    real(wp) :: values(piece)

    entropy%epsilon = mass_floor
    call entropy%evaluate_block(n, 1, likelihood, ones, weight, values, slopes)
    value = value + weight * total(n, values)
  end subroutine add_items

  pure logical function outside(n, x)
    !! Whether an entry is infinite, or negative by more than rounding.
    integer(int64), intent(in) :: n
    real(wp), intent(in) :: x(n)

    outside = count(x < -mass_floor .or. x > huge(x), kind=int64) > 0
  end function outside

  pure subroutine finish(status, value, gradient, stat)
    integer, intent(in) :: status
    real(wp), intent(inout) :: value
    real(wp), intent(inout), optional :: gradient(:)
    integer, intent(out), optional :: stat

    if (present(stat)) stat = status
    if (status == stat_ok) return
    value = not_a_number
    if (present(gradient)) gradient = not_a_number
  end subroutine finish

end module athena_py__likelihood_losses
