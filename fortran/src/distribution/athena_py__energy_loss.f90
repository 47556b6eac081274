module athena_py__energy_loss
  !! The energy distance between a bag and a mixture of classes, less the bag's own constant.
  use, intrinsic :: iso_fortran_env, only: wp => real64
  use athena_py__formula, only: not_a_number
  use athena_py__status, only: stat_bad_shape, stat_ok
  implicit none (type, external)
  private

  type, public :: energy_loss_type
    !! 2 p.q - p.M.p, where M holds mean distances between classes, and q from the bag to each.
  contains
    procedure :: compute, compute_with_gradient
  end type energy_loss_type

contains

  real(wp) function compute(this, prevalence, q, m, stat) result(value)
    class(energy_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: prevalence(:), q(:), m(:, :)
    integer, intent(out), optional :: stat

    call this%compute_with_gradient(prevalence, q, m, value, stat=stat)
  end function compute

  subroutine compute_with_gradient(this, prevalence, q, m, value, gradient, stat)
    class(energy_loss_type), intent(in) :: this
    real(wp), intent(in), contiguous :: prevalence(:), q(:), m(:, :)
    real(wp), intent(out) :: value
    real(wp), intent(out), contiguous, optional :: gradient(:)
    integer, intent(out), optional :: stat
    real(wp) :: distance
    logical :: fits
    integer :: n, i, k

    n = size(prevalence)
    fits = n > 0 .and. size(q) == n .and. size(m, 1) == n .and. size(m, 2) == n
    if (present(gradient)) fits = fits .and. size(gradient) == n
    if (present(stat)) stat = merge(stat_ok, stat_bad_shape, fits)
    if (.not. fits) then
      value = not_a_number
      if (present(gradient)) gradient = not_a_number
      return
    end if
    value = 0
    if (present(gradient)) gradient = 2 * q
    do k = 1, n
      distance = 0
      !$omp simd reduction(+:distance)
      do i = 1, n
        distance = distance + m(i, k) * prevalence(i)
      end do
      value = value + prevalence(k) * (2 * q(k) - distance)
      if (present(gradient)) then
        gradient = gradient - prevalence(k) * m(:, k)
        gradient(k) = gradient(k) - distance
      end if
    end do
  end subroutine compute_with_gradient

end module athena_py__energy_loss
