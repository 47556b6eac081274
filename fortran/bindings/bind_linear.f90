module bind_design
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_loc, c_null_ptr
  use, intrinsic :: iso_fortran_env, only: int64
  use athena_py__design, only: describe, design_type
  implicit none (type, external)
  private
  public :: read_design

contains

  subroutine read_design(layout, design)
    !! Python describes a design by the numbers below, followed by five for each part's view.
    integer(int64), intent(in), target, contiguous :: layout(:)
    type(design_type), intent(out) :: design

    associate (features => layout(1), intercept => layout(2), sparse => layout(3), &
               columns => layout(4), centre => layout(5), factor => layout(6), &
               plain => layout(7))
      design%features = int(features)
      design%intercept = intercept /= 0
      design%sparse = sparse /= 0
      design%plain = plain /= 0
      call c_f_pointer(transfer(columns, c_null_ptr), design%columns, [features * (1 - sparse)])
      call c_f_pointer(transfer(centre, c_null_ptr), design%centre, [features])
      call c_f_pointer(transfer(factor, c_null_ptr), design%factor, [features])
    end associate
    call c_f_pointer(c_loc(layout(min(8, size(layout)))), design%parts, [(size(layout) - 7) / 5])
    call describe(design)
  end subroutine read_design

end module bind_design

subroutine linear_sums(layout, layout_size, handle, views, outputs, labelled, residual, shift, &
                       weight_factor, coef, scale, blend, matrix, drift, row_output, per_row, &
                       rows, values, slopes, curvatures, given, total_size, totals)
  use, intrinsic :: iso_c_binding, only: c_loc
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type, view_type
  use athena_py__linear_pass, only: linear_pass, pass_type
  use bind_design, only: read_design
  use bind_handle, only: loss_at
  implicit none (type, external)
  integer(int64), intent(in) :: layout_size, handle, rows, total_size
  integer(int64), intent(in), target :: layout(layout_size)
  type(view_type), intent(in) :: views(2)  !! Targets and weights
  ! allow(assumed-size)
  real(real64), intent(in), target :: values(*), slopes(*), curvatures(*)  !! By rows
  integer, intent(in) :: given  !! A bit for each of those three
  integer, intent(in) :: outputs, labelled, residual, matrix, drift, row_output
  real(real64), intent(in) :: shift, weight_factor, scale, blend
  real(real64), intent(in) :: coef(layout(1) + layout(2), outputs)
  real(real64), intent(inout) :: per_row(rows)
  real(real64), intent(out) :: totals(total_size)
  type(design_type) :: design
  type(pass_type) :: pass
  type(view_type) :: table(3)

  call read_design(layout, design)
  table = [tabled(values, 0), tabled(slopes, 1), tabled(curvatures, 2)]
  pass = pass_type(table=table, targets=views(1), weights=views(2), outputs=outputs, &
                   labelled=labelled /= 0, residual=residual /= 0, shift=shift, scale=scale, &
                   weight_factor=weight_factor, blend=blend, matrix=matrix, &
                   row_output=row_output, drift=drift /= 0)
  if (handle /= 0) pass%loss => loss_at(handle)
  if (handle == 0 .and. .not. btest(given, 0)) then  ! There is no loss, only sums of rows
    pass%targets%bytes = 0
    pass%residual = .false.
  end if
  call linear_pass(design, pass, coef, totals, per_row)

contains

  type(view_type) function tabled(numbers, bit)
    ! allow(assumed-size)
    real(real64), intent(in), target :: numbers(*)
    integer, intent(in) :: bit

    tabled = view_type(0, 0, 0, 0, 0)
    if (.not. btest(given, bit)) return
    tabled = view_type(transfer(c_loc(numbers), rows), design%rows, outputs, 1, 8)
  end function tabled

end subroutine linear_sums

subroutine linear_predict(layout, layout_size, outputs, coef, total_size, predictor)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type
  use athena_py__predict, only: predict
  use bind_design, only: read_design
  implicit none (type, external)
  integer(int64), intent(in) :: layout_size, total_size
  integer(int64), intent(in), target :: layout(layout_size)
  integer, intent(in) :: outputs
  real(real64), intent(in) :: coef(layout(1) + layout(2), outputs)
  real(real64), intent(inout) :: predictor(total_size)
  type(design_type) :: design

  call read_design(layout, design)
  call predict(design, coef, predictor)
end subroutine linear_predict

subroutine lasso_minimum(n, hessian, gradient, start, l1, coef)
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__lasso, only: minimise_lasso
  implicit none (type, external)
  integer, intent(in) :: n
  real(real64), intent(in) :: hessian(n, n), gradient(n), start(n), l1(n)
  real(real64), intent(out) :: coef(n)

  call minimise_lasso(n, hessian, gradient, start, l1, coef)
end subroutine lasso_minimum

subroutine inner(n, a, b, product)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__sums, only: inner_product
  implicit none (type, external)
  integer(int64), intent(in) :: n
  real(real64), intent(in) :: a(n), b(n)
  real(real64), intent(out) :: product

  product = inner_product(a, b)
end subroutine inner

subroutine recall_pairs(n, room, probes, directions, inverses, first, count, way, shares, vector)
  !! Takes `count` pairs from a ring, forwards or backwards from the one at offset `first`.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__step_algebra, only: recall
  implicit none (type, external)
  integer(int64), intent(in) :: n
  integer, intent(in) :: room, first, count, way
  real(real64), intent(in) :: probes(n, room), directions(n, room), inverses(room)
  real(real64), intent(inout) :: shares(room), vector(n)
  integer :: i

  call recall(probes, directions, inverses, [(1 + modulo(first + way * i, room), i=0, count - 1)], &
              shares, vector)
end subroutine recall_pairs

subroutine diagonal_solve(n, total, inverses, means, vectors)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__step_algebra, only: divide_centred
  implicit none (type, external)
  integer(int64), intent(in) :: n, total
  real(real64), intent(in) :: inverses(n), means(n)
  real(real64), intent(inout) :: vectors(n, total / n)

  call divide_centred(inverses, means, vectors)
end subroutine diagonal_solve

subroutine interior_system(kinks, rows, state, change, corrected, target, slope, curvature)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__interior, only: linearise
  implicit none (type, external)
  integer, intent(in) :: kinks, corrected
  integer(int64), intent(in) :: rows
  real(real64), intent(inout) :: state(rows, kinks, 6)
  real(real64), intent(in) :: change(rows), target
  real(real64), intent(out) :: slope(rows), curvature(rows)

  call linearise(rows, kinks, state, change, corrected /= 0, target, slope, curvature)
end subroutine interior_system

subroutine interior_limits(kinks, rows, state, change, found)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__interior, only: find_limits
  implicit none (type, external)
  integer, intent(in) :: kinks
  integer(int64), intent(in) :: rows
  real(real64), intent(in) :: state(rows, kinks, 6)
  real(real64), intent(in) :: change(rows)
  real(real64), intent(out) :: found(6)

  call find_limits(rows, kinks, state, change, found)
end subroutine interior_limits

subroutine interior_advance(kinks, rows, state, change, primal, dual)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__interior, only: advance
  implicit none (type, external)
  integer, intent(in) :: kinks
  integer(int64), intent(in) :: rows
  real(real64), intent(inout) :: state(rows, kinks, 6)
  real(real64), intent(in) :: change(rows), primal, dual

  call advance(rows, kinks, state, change, primal, dual)
end subroutine interior_advance

subroutine cholesky_factor(n, lower, sizes, least_pivot)
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__cholesky, only: factorise
  implicit none (type, external)
  integer, intent(in) :: n
  real(real64), intent(inout) :: lower(n, n)
  real(real64), intent(out) :: sizes(n), least_pivot

  call factorise(n, lower, sizes, least_pivot)
end subroutine cholesky_factor

subroutine cholesky_force(n, matrix, diagonal, lower, sizes)
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__cholesky, only: force_factor
  implicit none (type, external)
  integer, intent(in) :: n
  real(real64), intent(in) :: matrix(n, n), diagonal(n)
  real(real64), intent(out) :: lower(n, n), sizes(n)

  call force_factor(n, matrix, diagonal, lower, sizes)
end subroutine cholesky_force

subroutine cholesky_solve(n, lower, vector)
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__cholesky, only: solve
  implicit none (type, external)
  integer, intent(in) :: n
  real(real64), intent(in) :: lower(n, n)
  real(real64), intent(inout) :: vector(n)

  call solve(n, lower, vector)
end subroutine cholesky_solve

subroutine cholesky_invert(n, lower, inverse)
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__cholesky, only: invert
  implicit none (type, external)
  integer, intent(in) :: n
  real(real64), intent(in) :: lower(n, n)
  real(real64), intent(out) :: inverse(n, n)

  call invert(n, lower, inverse)
end subroutine cholesky_invert

subroutine add_products(m, n, depth, left, right, weights, upper, total)
  !! `total += left * weights @ right.T`, for arrays in C order; or just its upper triangle.
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__matrix_product, only: add_row_products
  implicit none (type, external)
  integer, intent(in) :: m, n, depth, upper
  real(real64), intent(in) :: left(depth, m), right(depth, n), weights(depth)
  real(real64), intent(inout) :: total(n, m)

  call add_row_products(transpose(right), transpose(left), weights, upper /= 0, total)
end subroutine add_products

subroutine mirror_upper(n, matrix)
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__matrix_product, only: mirror
  implicit none (type, external)
  integer, intent(in) :: n
  real(real64), intent(inout) :: matrix(n, n)

  call mirror(matrix)
end subroutine mirror_upper

subroutine gauss_newton(n, k, jacobian, values, y, weights, slopes, curvatures, params, triangle, &
                        inverse, step, sizes)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__gauss_newton, only: solve_triangle, triangulate
  implicit none (type, external)
  integer(int64), intent(in) :: n
  integer, intent(in) :: k
  real(real64), intent(in) :: jacobian(n, k), params(k)
  real(real64), intent(in), dimension(n) :: values, y, weights, slopes, curvatures
  real(real64), intent(out) :: triangle(k + 1, k), inverse(k, k), step(k), sizes(6)

  call triangulate(n, k, jacobian, values, y, weights, slopes, curvatures, triangle, sizes(1), &
                   sizes(2), sizes(3))
  call solve_triangle(k, triangle, params, inverse, step, sizes(4), sizes(5), sizes(6))
end subroutine gauss_newton

subroutine damped_step(k, triangle, radius, damped, step)
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__gauss_newton, only: solve_damped
  implicit none (type, external)
  integer, intent(in) :: k
  real(real64), intent(in) :: triangle(k + 1, k), radius
  real(real64), intent(out) :: damped(k + 1, k), step(k)

  call solve_damped(k, triangle, radius, damped, step)
end subroutine damped_step

subroutine measure_step(k, triangle, step, length, fall)
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__gauss_newton, only: measure
  implicit none (type, external)
  integer, intent(in) :: k
  real(real64), intent(in) :: triangle(k + 1, k), step(k)
  real(real64), intent(out) :: length, fall

  call measure(k, triangle, step, length, fall)
end subroutine measure_step

subroutine dual_ascent(layout, layout_size, handle, seed, outputs, room, state, bends, columns, &
                       tied, ties, visited)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type
  use athena_py__dual_ascent, only: ascend
  use athena_py__formula, only: formula_type
  use bind_design, only: read_design
  use bind_handle, only: loss_at
  implicit none (type, external)
  integer(int64), intent(in) :: layout_size, handle, seed
  integer(int64), intent(in), target :: layout(layout_size)
  integer, intent(in) :: outputs, room, tied
  ! allow(assumed-size)
  real(real64), intent(inout) :: state(*), bends(*), columns(*), ties(2 + outputs, tied)
  integer(int64), intent(out) :: visited
  type(design_type) :: design
  class(formula_type), pointer :: loss

  call read_design(layout, design)
  loss => null()
  if (handle /= 0) loss => loss_at(handle)
  call ascend(design, loss, seed, outputs, room, state, bends, columns, ties, visited)
end subroutine dual_ascent

subroutine sparse_columns(layout, layout_size, places, starts, entries, columns, values)
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  use athena_py__design, only: design_type
  use athena_py__sparse_columns, only: copy_columns
  use bind_design, only: read_design
  implicit none (type, external)
  integer(int64), intent(in) :: layout_size, entries
  integer(int64), intent(in), target :: layout(layout_size)
  integer(int32), intent(in) :: places(layout(1))
  ! allow(assumed-size)
  integer(int64), intent(inout) :: starts(*)
  integer(int32), intent(out) :: columns(entries)
  real(real64), intent(out) :: values(entries)
  type(design_type) :: design

  call read_design(layout, design)
  design%plain = .true.  ! The copy holds the values as they were given
  call copy_columns(design, places, starts, columns, values)
end subroutine sparse_columns

subroutine column_descent(n, starts, rows, values, height, curvatures, width, gradient, ridge, l1, &
                          tolerance, coef, sweeps)
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  use athena_py__column_descent, only: descend_columns
  implicit none (type, external)
  integer, intent(in) :: n, height, width
  integer(int64), intent(in) :: starts(n)
  integer(int32), intent(in) :: rows(starts(n))
  real(real64), intent(inout) :: values(starts(n)), coef(width)
  real(real64), intent(in) :: curvatures(height), tolerance
  real(real64), intent(in), dimension(width) :: gradient, ridge, l1
  integer, intent(inout) :: sweeps

  call descend_columns(starts, rows, values, curvatures, gradient, ridge, l1, tolerance, coef, &
                       sweeps)
end subroutine column_descent
