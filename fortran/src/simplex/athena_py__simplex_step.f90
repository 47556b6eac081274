module athena_py__simplex_step
  !! Newton's step: the d that minimises g.d + d.h.d / 2 while p + d stays in the simplex.
  !!
  !! An active-set method. The classes that may be positive form a face. One of them, the anchor,
  !! takes up the others' changes, so h need only be positive semidefinite within the simplex.
  use, intrinsic :: iso_fortran_env, only: wp => real64
  use athena_py__cholesky, only: eliminate
  implicit none (type, external)
  private

  real(wp), parameter :: eps = epsilon(1.0_wp)

  type, public :: step_type
    integer :: n = 0  !! Classes in the model; the arrays may be longer
    real(wp), allocatable :: h(:, :), g(:), scale(:), p(:)  !! The model, set by the caller
    real(wp), allocatable :: d(:)  !! The step; exactly -p for a class that it removes
    real(wp) :: weakest = 1  !! The face's smallest relative pivot
    logical :: flat = .false.  !! Whether it met a direction without positive curvature
    integer, private :: anchor = 0, count = 0
    integer, allocatable, private :: members(:)  !! The face, less its anchor
    logical, allocatable, private :: barred(:)  !! Whether a class is in the face or may not join
    real(wp), allocatable, private :: factor(:, :), inverse(:)
      !! Cholesky's lower triangle for the members, and one over its diagonal
    real(wp), allocatable, private :: slope(:), z(:)  !! The model's gradient at d; members' moves
  contains
    procedure :: reserve, solve, is_convex
  end type step_type

contains

  subroutine reserve(this, n, stat)
    class(step_type), intent(out) :: this
    integer, intent(in) :: n
    integer, intent(out) :: stat

    ! allow(multiple-allocations-with-stat, unchecked-stat)
    allocate(this%h(n, n), this%g(n), this%scale(n), this%p(n), this%d(n), this%members(n), &
             this%barred(n), this%factor(n, n), this%inverse(n), this%slope(n), this%z(n), &
             stat=stat)
  end subroutine reserve

  subroutine solve(this)
    class(step_type), intent(inout) :: this
    real(wp) :: best, gain
    integer :: round, entering, k

    this%flat = .false.
    if (this%n == 2) then
      call solve_pair(this)
      return
    end if
    call find_face(this)
    this%barred(:this%n) = .false.
    this%barred(this%members(:this%count)) = .true.
    this%barred(this%anchor) = .true.
    ! Each round lowers the model, so no face comes twice; the limit is a guard against rounding.
    do round = 1, 10 * this%n
      if (this%count + 1 == this%n) exit
      call update_slope(this)
      entering = 0
      best = 0
      do k = 1, this%n
        gain = this%slope(this%anchor) - this%slope(k) &
          - 2 * eps * (this%scale(k) + this%scale(this%anchor))
        if (this%barred(k) .or. .not. gain > best) cycle
        entering = k
        best = gain
      end do
      if (entering == 0) exit
      call admit(this, entering)
      call descend(this)
    end do
  end subroutine solve

  subroutine solve_pair(this)
    !! Two classes leave one move to choose.
    type(step_type), intent(inout) :: this
    real(wp) :: move

    this%anchor = 1
    this%weakest = reduced(this, 2, 2) / (this%scale(1) + this%scale(2) + tiny(move))
    move = (this%g(1) - this%g(2)) / max(reduced(this, 2, 2), least_pivot(this, 2))
    move = min(max(move, -this%p(2)), this%p(1))
    this%d(1) = -move
    this%d(2) = move
  end subroutine solve_pair

  subroutine find_face(this)
    !! Finds a face that holds its own minimum, by dropping at once all classes that would be
    !! negative or that depend on others. That is nearly the right face, at little cost.
    type(step_type), intent(inout) :: this
    real(wp) :: anchor_share
    integer :: before, i, k

    this%anchor = maxloc(this%p(:this%n), 1)
    this%count = 0
    do k = 1, this%n
      if (k == this%anchor .or. this%p(k) == 0) cycle
      this%count = this%count + 1
      this%members(this%count) = k
    end do
    do
      before = this%count
      call factorise(this)
      call keep_positive(this)
      if (this%count < before) cycle
      associate (members => this%members(:this%count), d => this%d(:this%n), z => this%z)
        d = -this%p(:this%n)
        d(members) = 0
        d(this%anchor) = 0
        d(this%anchor) = -sum(d)
        call update_slope(this)
        call solve_face(this)
        do i = 1, before
          d(members(i)) = z(i)
          d(this%anchor) = d(this%anchor) - z(i)
          z(i) = z(i) + this%p(members(i))
        end do
        anchor_share = this%p(this%anchor) + d(this%anchor)
        if (.not. anchor_share > 0 .and. before > 0) then
          i = max(1, maxloc(z(:before), 1))
          this%anchor = members(i)
          z(i) = 0
        end if
      end associate
      call keep_positive(this)
      if (this%count == before) exit
    end do
  end subroutine find_face

  subroutine keep_positive(this)
    !! Keeps the members whose z is positive.
    type(step_type), intent(inout) :: this
    integer :: i, kept

    kept = 0
    do i = 1, this%count
      this%members(kept + 1) = this%members(i)
      kept = kept + merge(1, 0, this%z(i) > 0)
    end do
    this%count = kept
  end subroutine keep_positive

  subroutine descend(this)
    !! Moves to the face's minimum, and drops each class that reaches zero on the way.
    type(step_type), intent(inout) :: this
    real(wp) :: length, room, anchor_move
    integer :: blocking, leaving, i

    do
      call solve_face(this)
      anchor_move = -sum(this%z(:this%count))
      length = 1
      blocking = -1
      do i = 0, this%count
        associate (k => merge(this%anchor, this%members(max(i, 1)), i == 0), &
                   move => merge(anchor_move, this%z(max(i, 1)), i == 0))
          room = max(this%p(k) + this%d(k), 0.0_wp)
          if (.not. room + length * move < 0) cycle
          length = room / (-move)
          blocking = i
        end associate
      end do
      do i = 1, this%count
        this%d(this%members(i)) = this%d(this%members(i)) + length * this%z(i)
      end do
      this%d(this%anchor) = this%d(this%anchor) + length * anchor_move
      if (blocking < 0) exit
      ! A newcomer that leaves at once was let in by rounding, and stays barred.
      leaving = merge(this%anchor, this%members(max(blocking, 1)), blocking == 0)
      this%barred(leaving) = blocking == this%count .and. length == 0
      this%d(leaving) = -this%p(leaving)
      if (blocking > 0) then
        call remove(this, blocking)
      else
        associate (members => this%members(:this%count))
          i = max(1, maxloc(this%p(members) + this%d(members), 1))
          this%anchor = members(i)
          members(i) = members(this%count)
        end associate
        this%count = this%count - 1
        call factorise(this)
      end if
      call update_slope(this)
    end do
  end subroutine descend

  subroutine update_slope(this)
    type(step_type), intent(inout) :: this

    call multiply(this%n, size(this%h, 1), this%h, this%d, this%g, this%slope)
  end subroutine update_slope

  pure subroutine multiply(n, stride, h, d, g, slope)
    integer, intent(in) :: n, stride
    real(wp), intent(in) :: h(stride, n), d(n), g(n)
    real(wp), intent(out) :: slope(n)
    integer :: k

    slope = g
    do k = 1, n
      if (d(k) /= 0) slope = slope + d(k) * h(:n, k)
    end do
  end subroutine multiply

  subroutine solve_face(this)
    !! Sets z to the members' moves from d to the face's minimum.
    type(step_type), intent(inout) :: this
    integer :: i

    do i = 1, this%count
      this%z(i) = this%slope(this%anchor) - this%slope(this%members(i))
    end do
    call forward(this%count, size(this%factor, 1), this%factor, this%inverse, this%z)
    call backward(this%count, size(this%factor, 1), this%factor, this%inverse, this%z)
  end subroutine solve_face

  pure subroutine forward(n, stride, factor, inverse, z)
    integer, intent(in) :: n, stride
    real(wp), intent(in) :: factor(stride, n), inverse(n)
    real(wp), intent(inout) :: z(n)
    real(wp) :: known
    integer :: j

    do j = 1, n
      known = z(j) * inverse(j)
      z(j) = known
      z(j + 1:) = z(j + 1:) - known * factor(j + 1:n, j)
    end do
  end subroutine forward

  pure subroutine backward(n, stride, factor, inverse, z)
    integer, intent(in) :: n, stride
    real(wp), intent(in) :: factor(stride, n), inverse(n)
    real(wp), intent(inout) :: z(n)
    real(wp) :: rest
    integer :: i, j

    do j = n, 1, -1
      rest = z(j)
      do i = n, j + 1, -1
        rest = rest - factor(i, j) * z(i)
      end do
      z(j) = rest * inverse(j)
    end do
  end subroutine backward

  pure real(wp) function reduced(this, i, j)
    !! The Hessian in moves from the anchor to classes i and j.
    type(step_type), intent(in) :: this
    integer, intent(in) :: i, j

    associate (h => this%h, r => this%anchor)
      reduced = (h(i, j) - h(r, j)) - (h(i, r) - h(r, r))
    end associate
  end function reduced

  pure real(wp) function least_pivot(this, k)
    !! A pivot below this is rounding: class k is then a combination of those before it.
    type(step_type), intent(in) :: this
    integer, intent(in) :: k

    associate (h => this%h, r => this%anchor)
      least_pivot = 8 * eps * (abs(h(k, k)) + abs(h(r, r)) + 2 * abs(h(k, r))) &
        + eps * (this%scale(k) + this%scale(r)) + tiny(eps)
    end associate
  end function least_pivot

  subroutine set_pivot(this, j, pivot)
    !! A flat direction gets the least curvature, so that a step follows it to a bound.
    type(step_type), intent(inout) :: this
    integer, intent(in) :: j
    real(wp), intent(in) :: pivot

    associate (least => least_pivot(this, this%members(j)))
      this%factor(j, j) = sqrt(max(pivot, least))
      this%weakest = min(this%weakest, max(pivot, least) * (8 * eps / least))
      this%z(j) = pivot - least
      if (pivot <= least) this%flat = .true.
    end associate
    this%inverse(j) = 1 / this%factor(j, j)
  end subroutine set_pivot

  subroutine factorise(this)
    !! Leaves z positive for each member that does not depend on those before it.
    type(step_type), intent(inout) :: this
    integer :: i, j, n

    n = this%count
    this%weakest = 1
    do j = 1, n
      do i = j, n
        this%factor(i, j) = reduced(this, this%members(i), this%members(j))
      end do
      call eliminate(j, n, this%factor(j, :j - 1), this%factor(:, :j - 1), this%factor(:, j))
      call set_pivot(this, j, (this%factor(j, j)))
      this%factor(j + 1:n, j) = this%factor(j + 1:n, j) &
        * merge(this%inverse(j), 0.0_wp, this%z(j) > 0)
    end do
  end subroutine factorise

  subroutine admit(this, k)
    !! Adds class k to the face, and its row to the factor.
    type(step_type), intent(inout) :: this
    integer, intent(in) :: k
    integer :: i, n

    n = this%count
    do i = 1, n
      this%z(i) = reduced(this, this%members(i), k)
    end do
    call forward(n, size(this%factor, 1), this%factor, this%inverse, this%z)
    this%factor(n + 1, :n) = this%z(:n)
    this%count = n + 1
    this%members(n + 1) = k
    this%barred(k) = .true.
    call set_pivot(this, n + 1, reduced(this, k, k) - sum(this%z(:n)**2))
  end subroutine admit

  subroutine remove(this, position)
    !! Deletes a member's row from the factor; Givens rotations make it triangular again.
    type(step_type), intent(inout) :: this
    integer, intent(in) :: position
    real(wp) :: length, c, s, left
    integer :: i, j, n

    n = this%count - 1
    this%count = n
    this%members(position:n) = this%members(position + 1:n + 1)
    associate (factor => this%factor)
      do j = 1, n + 1
        do i = max(position, j - 1), n
          factor(i, j) = factor(i + 1, j)
        end do
      end do
      do j = position, n
        length = sqrt(factor(j, j)**2 + factor(j, j + 1)**2)
        this%inverse(j) = 1 / length
        c = factor(j, j) * this%inverse(j)
        s = factor(j, j + 1) * this%inverse(j)
        do i = j, n
          left = factor(i, j)
          factor(i, j) = c * left + s * factor(i, j + 1)
          factor(i, j + 1) = c * factor(i, j + 1) - s * left
        end do
      end do
    end associate
  end subroutine remove

  logical function is_convex(this, slack)
    !! Whether h, with `slack` added to its diagonal, is positive definite within the simplex.
    class(step_type), intent(inout) :: this
    real(wp), intent(in) :: slack
    integer :: k

    do k = 1, this%n
      this%h(k, k) = this%h(k, k) + slack
      this%members(k) = k
    end do
    this%anchor = this%n
    this%count = this%n - 1
    this%scale = 0
    call factorise(this)
    is_convex = all(this%z(:this%count) > 0)
  end function is_convex

end module athena_py__simplex_step
