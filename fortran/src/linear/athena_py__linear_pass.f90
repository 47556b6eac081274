module athena_py__linear_pass
  !! One pass over a design: the linear predictor, its loss, and all the sums that a step needs.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type, lanes, load_column, load_tile, make_tile, row_block, &
    tile_type, view_type
  use athena_py__formula, only: formula_type
  use athena_py__matrix_product, only: mirror
  use athena_py__output_products, only: add_outputs, by_blocks, multiply_outputs
  use athena_py__row_algebra, only: add_gram, add_rows, add_squares, clear_row, is_wide, &
    max_height, multiply
  use athena_py__tiling, only: entry_cost, group_count, min_group_work, next_rows, rows_in, &
    tile_height
  !$ use omp_lib, only: omp_get_max_threads
  implicit none (type, external)
  private
  public :: pass_type, linear_pass

  ! What a pass sums besides the value and gradient. The Hessian and the outer products of the rows'
  ! gradients are square. `diagonal` is two vectors: the Hessian's diagonal and its intercept row,
  ! as means over the outputs.
  integer, parameter, public :: no_matrix = 0, hessian = 1, outer = 2, outer_of_counts = 3
  integer, parameter, public :: diagonal = 4
  ! With `times`, the gradient gives way to the Hessian times the coefficients. The table holds the
  ! rows' curvatures or, for a softmax, each class's probability times the targets' sum.
  integer, parameter, public :: times = 5
  ! What it writes for each row: nothing, the residual's size, or the slope over the residual.
  integer, parameter, public :: no_rows = 0, residual_sizes = 1, slope_ratios = 2
  integer, parameter, public :: scalars = 3  !! Sums of the value, squared slope and curvature

  integer(int64), parameter :: waiting_entries = 2**17

  type :: pass_type
    class(formula_type), pointer :: loss => null()  !! If null, `table` holds what it would give
    type(view_type) :: table(3)  !! Values, slopes and curvatures; absent ones are zero
    type(view_type) :: targets, weights
    integer :: outputs = 1  !! More than one are the classes of a softmax
    logical :: labelled = .false.  !! The targets are class labels
    logical :: residual = .false.  !! The loss is given (predictor - (target - shift)) / scale
    real(real64) :: shift = 0, scale = 1
    real(real64) :: weight_factor = 1  !! Multiplies every row's weight
    real(real64) :: blend = 0  !! Share of a curvature that is never negative, as in reweighting
    integer :: matrix = no_matrix, row_output = no_rows
    logical :: drift = .false.  !! Also sum how scale * gradient changes with the scale
  end type pass_type

  type :: sums_type
    real(real64) :: scalars(scalars)
    real(real64), allocatable :: gradient(:, :)  !! A column for each output, then the drift
    real(real64), allocatable :: matrix(:, :, :)  !! A block for each pair of outputs
  end type sums_type

contains

  subroutine linear_pass(design, pass, coef, totals, per_row)
    type(design_type), intent(in) :: design
    type(pass_type), intent(in) :: pass
    real(real64), intent(in) :: coef(:, :)  !! (width, outputs)
    real(real64), intent(out), contiguous :: totals(:)  !! Scalars, gradient, drift and matrix
    real(real64), intent(inout), contiguous :: per_row(:)
    real(real64), allocatable :: padded_coef(:, :)
    real(real64), allocatable :: parts(:, :)
    integer(int64) :: groups, work, slots

    allocate(padded_coef(design%padded, pass%outputs), source=0.0_real64)
    padded_coef(:size(coef, 1), :) = coef
    totals = 0
    work = design%entries * pass%outputs
    if (is_square(pass)) work = work * (1 + work / max(1_int64, 16 * design%rows))
    work = work * entry_cost(design) * merge(2, 1, pass%matrix == diagonal)
    ! Each group clears and adds its own totals, so it must have far more work than that.
    groups = work / (8 * size(totals, kind=int64))
    groups = group_count(design, min(work / min_group_work, groups, max(4_int64, groups / 16)))
    if (is_square(pass) .and. is_wide(design)) groups = 1
    if (groups == 1) then
      allocate(parts(0, 0))
      call sum_groups(design, pass, padded_coef, groups, parts, totals, per_row)
    else
      slots = max(1_int64, waiting_entries / size(totals, kind=int64))
      !$ slots = omp_get_max_threads() * (1 + (slots - 1) / omp_get_max_threads())
      allocate(parts(size(totals), min(slots, groups)))
      !$omp parallel
      call sum_groups(design, pass, padded_coef, groups, parts, totals, per_row)
      !$omp end parallel
    end if
    if (is_square(pass)) then
      call complete(design%width, pass%outputs, &
                    totals(size(totals) - (design%width * pass%outputs)**2 + 1:))
    end if
  end subroutine linear_pass

  pure logical function is_square(pass)
    type(pass_type), intent(in) :: pass

    is_square = pass%matrix > no_matrix .and. pass%matrix < diagonal
  end function is_square

  subroutine sum_groups(design, pass, coef, groups, parts, totals, per_row)
    !! Groups of rows are added to the totals in order, so the bits do not depend on the threads.
    type(design_type), intent(in) :: design
    type(pass_type), intent(in) :: pass
    real(real64), intent(in), contiguous :: coef(:, :)
    integer(int64), intent(in) :: groups
    real(real64), intent(inout), contiguous :: parts(:, :)  !! Shared: groups' sums that wait
    real(real64), intent(inout), contiguous :: totals(:), per_row(:)
    type(tile_type), target :: tile
    type(sums_type) :: sums
    real(real64), allocatable :: scratch(:, :, :)
    integer(int64) :: done, slots, slot, i
    integer :: height, spare
    logical :: may_borrow

    may_borrow = any(pass%matrix == [no_matrix, times]) .and. .not. by_blocks(design, pass%outputs)
    height = tile_height(design, pass%outputs, is_square(pass))
    call make_tile(design, height, tile)
    associate (padded => design%padded, outputs => pass%outputs)
      allocate(scratch(height, outputs, merge(10, 5, outputs > 1)))
      spare = merge(modulo(-outputs, lanes), merge(1, 0, pass%drift), by_blocks(design, outputs))
      allocate(sums%gradient(padded, outputs + spare))
      if (is_square(pass)) then
        allocate(sums%matrix(padded, padded, outputs * (outputs + 1) / 2))
      else
        allocate(sums%matrix(padded, 1, merge(2, 0, pass%matrix == diagonal)))
      end if
    end associate
    if (groups == 1) then
      call sum_rows(0_int64, design%rows)
      call add_sums(design%width, pass, sums, totals)
      return
    end if
    do done = 0, groups - 1, size(parts, 2)
      slots = min(size(parts, 2, int64), groups - done)
      ! Threads take groups as they come, since another pool's spinning thread may hold one back.
      !$omp do schedule(monotonic: dynamic)
      do slot = 1, slots
        call sum_rows(rows_in(design, done + slot - 1, groups), &
                      rows_in(design, done + slot, groups))
        parts(:, slot) = 0
        call add_sums(design%width, pass, sums, parts(:, slot))
      end do
      !$omp do schedule(static)
      do i = 1, size(totals), 1024
        associate (last => min(i + 1023, size(totals, kind=int64)))
          do slot = 1, slots
            totals(i:last) = totals(i:last) + parts(i:last, slot)
          end do
        end associate
      end do
    end do

  contains

    subroutine sum_rows(start, finish)
      integer(int64), intent(in) :: start, finish
      integer(int64) :: first

      sums%scalars = 0
      sums%gradient = 0
      sums%matrix = 0
      first = start
      do while (first < finish)
        call load_tile(design, first, next_rows(height, finish - first), may_borrow, tile)
        call sum_tile(design, pass, tile, first, coef, scratch, sums, per_row)
        first = first + tile%rows
      end do
    end subroutine sum_rows

  end subroutine sum_groups

  subroutine sum_tile(design, pass, tile, first, coef, scratch, sums, per_row)
    type(design_type), intent(in) :: design
    type(pass_type), intent(in) :: pass
    type(tile_type), intent(inout) :: tile
    integer(int64), intent(in) :: first
    real(real64), intent(in), contiguous :: coef(:, :)
    real(real64), intent(inout), contiguous :: scratch(:, :, :), per_row(:)
    type(sums_type), intent(inout) :: sums
    real(real64), dimension(max_height) :: weights, factors, masses
    integer :: m, i, k, l, pair

    m = tile%rows
    call evaluate_tile(design, pass, tile, first, coef, scratch)
    associate (argument => scratch(:, :, 1), targets => scratch(:, :, 2), &
               value => scratch(:, :, 3), slope => scratch(:, :, 4), curvature => scratch(:, :, 5))
      if (pass%weights%bytes == 0) then
        weights(:m) = pass%weight_factor
      else
        call load_column(pass%weights, first, 0, weights(:m))
        weights(:m) = weights(:m) * pass%weight_factor
        do i = 1, merge(m, 0, count(weights(:m) == 0) > 0)
          if (weights(i) /= 0) cycle
          if (tile%borrowed%bytes /= 0) call load_tile(design, first, m, .false., tile)
          call clear_row(design, tile, i)
          scratch(i, :, :5) = 0
        end do
      end if
      if (pass%row_output == residual_sizes) then
        per_row(first + 1:first + m) = abs(argument(:m, 1)) * pass%scale
      else if (pass%row_output == slope_ratios) then
        per_row(first + 1:first + m) = slope_ratio(argument(:m, 1), slope(:m, 1), curvature(:m, 1))
      end if

      factors(m + 1:m + modulo(-m, row_block)) = 0
      if (pass%drift) then
        factors(:m) = weights(:m) * (slope(:m, 1) - argument(:m, 1) * curvature(:m, 1))
        call add_rows(design, tile, factors, sums%gradient(:, 2))
      end if
      if (pass%blend > 0) then
        factors(:m) = abs(curvature(:m, 1))
        if (pass%residual) factors(:m) = slope_ratio(argument(:m, 1), slope(:m, 1), factors(:m))
        curvature(:m, 1) = (1 - pass%blend) * curvature(:m, 1) + pass%blend * abs(factors(:m))
      end if
      if (pass%outputs > 1 .and. pass%matrix == hessian) masses(:m) = sum(targets(:m, :), dim=2)
      if (pass%matrix == diagonal) then
        factors(:m) = weights(:m) * sum(curvature(:m, :), dim=2) / pass%outputs
        call add_squares(design, tile, factors, sums%matrix(:, 1, 1))
        call add_rows(design, tile, factors, sums%matrix(:, 1, 2))
      end if
      if (by_blocks(design, pass%outputs)) then
        call add_outputs(design%padded, m, pass%outputs, tile%z, weights, slope, sums%gradient)
      end if
      pair = 0
      do k = 1, pass%outputs
        call add_scalars(m, weights, value(:, k), slope(:, k), curvature(:, k), sums%scalars)
        if (.not. by_blocks(design, pass%outputs)) then
          factors(:m) = weights(:m) * slope(:m, k)
          call add_rows(design, tile, factors, sums%gradient(:, k))
        end if
        do l = 1, merge(k, 0, is_square(pass))
          if (pass%matrix /= hessian) then
            factors(:m) = slope(:m, k) * slope(:m, l)
            if (pass%matrix == outer) factors(:m) = factors(:m) * weights(:m)
          else if (l == k) then
            factors(:m) = curvature(:m, k)
          else
            ! A softmax's slope plus its target is the class's probability times the targets' sum.
            factors(:m) = -(slope(:m, k) + targets(:m, k)) * (slope(:m, l) + targets(:m, l)) &
                          / merge(masses(:m), 1.0_real64, masses(:m) /= 0)
          end if
          factors(:m) = factors(:m) * weights(:m)
          pair = pair + 1
          call add_gram(design, tile, factors, sums%matrix(:, :, pair))
        end do
      end do
    end associate
  end subroutine sum_tile

  subroutine evaluate_tile(design, pass, tile, first, coef, scratch)
    !! Fills planes 1 to 5 with the loss's two arguments, value, slope and curvature.
    type(design_type), intent(in) :: design
    type(pass_type), intent(in) :: pass
    type(tile_type), intent(inout) :: tile
    integer(int64), intent(in) :: first
    real(real64), intent(in), contiguous :: coef(:, :)
    real(real64), intent(inout), contiguous :: scratch(:, :, :)
    integer :: m, k, plane

    m = tile%rows
    if (pass%targets%bytes /= 0 .or. pass%matrix == times) then
      if (by_blocks(design, pass%outputs)) then
        call multiply_outputs(design%padded, m, pass%outputs, tile%z, coef, scratch(:, :, 1))
      else
        do k = 1, pass%outputs
          call multiply(design, tile, coef(:, k), scratch(:, k, 1))
        end do
      end if
    end if
    do k = 1, merge(0, pass%outputs, pass%targets%bytes == 0)
      call load_column(pass%targets, first, merge(0, k - 1, pass%labelled), scratch(:m, k, 2))
      if (pass%labelled) scratch(:m, k, 2) = merge(1, 0, scratch(:m, k, 2) == k - 1)
    end do
    if (pass%residual) then
      scratch(:m, 1, 1) = (scratch(:m, 1, 1) - (scratch(:m, 1, 2) - pass%shift)) * (1 / pass%scale)
      scratch(:m, 1, 2) = 0
    end if

    if (.not. associated(pass%loss)) then
      do plane = 1, 3
        do k = 1, pass%outputs
          if (pass%table(plane)%bytes == 0) then
            scratch(:m, k, plane + 2) = 0
          else
            call load_column(pass%table(plane), first, k - 1, scratch(:m, k, plane + 2))
          end if
        end do
      end do
      if (pass%matrix == times) call bend(scratch(:m, :, 1), scratch(:m, :, 5), scratch(:m, :, 4))
    else if (pass%outputs == 1) then
      call pass%loss%evaluate_block(m, 1, scratch(:m, 1, 1), scratch(:m, 1, 2), 1.0_real64, &
                                    scratch(:m, 1, 3), scratch(:m, 1, 4), scratch(:m, 1, 5))
    else
      call evaluate_classes(pass%loss, m, pass%outputs, scratch(:, :, :5), scratch(:, :, 6:))
    end if
  end subroutine evaluate_tile

  pure subroutine bend(change, curvature, slope)
    !! The change in each row's slopes, for this change in its predictors.
    real(real64), intent(in) :: change(:, :), curvature(:, :)
    real(real64), intent(out) :: slope(:, :)
    real(real64) :: shared(size(change, 1))
    integer :: k

    shared = 0
    if (size(change, 2) > 1) then
      shared = sum(curvature, dim=2)
      shared = sum(curvature * change, dim=2) / merge(shared, 1.0_real64, shared /= 0)
    end if
    do k = 1, size(change, 2)
      slope(:, k) = curvature(:, k) * (change(:, k) - shared)
    end do
  end subroutine bend

  subroutine evaluate_classes(loss, m, classes, planes, by_sample)
    !! The loss wants each sample's classes together.
    class(formula_type), intent(in) :: loss
    integer, intent(in) :: m, classes
    real(real64), intent(inout), contiguous :: planes(:, :, :)
    real(real64), intent(out) :: by_sample(classes, m, 5)
    integer :: plane

    do plane = 1, 2
      by_sample(:, :, plane) = transpose(planes(:m, :, plane))
    end do
    call evaluate_flat(classes * m, by_sample)
    do plane = 3, 5
      planes(:m, :, plane) = transpose(by_sample(:, :, plane))
    end do

  contains

    subroutine evaluate_flat(n, flat)
      integer, intent(in) :: n
      real(real64), intent(inout) :: flat(n, 5)

      call loss%evaluate_block(n, classes, flat(:, 1), flat(:, 2), 1.0_real64, flat(:, 3), &
                               flat(:, 4), flat(:, 5))
    end subroutine evaluate_flat

  end subroutine evaluate_classes

  elemental real(real64) function slope_ratio(residual, slope, curvature)
    real(real64), intent(in) :: residual, slope, curvature

    slope_ratio = merge(curvature, slope / residual, residual == 0)
  end function slope_ratio

  subroutine add_scalars(m, weights, value, slope, curvature, totals)
    integer, intent(in) :: m
    real(real64), intent(in) :: weights(m), value(m), slope(m), curvature(m)
    real(real64), intent(inout) :: totals(scalars)
    real(real64) :: values, squares, curvatures
    integer :: i

    values = 0
    squares = 0
    curvatures = 0
    !$omp simd reduction(+:values, squares, curvatures)
    do i = 1, m
      values = values + weights(i) * value(i)
      squares = squares + weights(i) * slope(i)**2
      curvatures = curvatures + weights(i) * curvature(i)
    end do
    totals = totals + [values, squares, curvatures]
  end subroutine add_scalars

  subroutine add_sums(width, pass, sums, totals)
    !! Adds one group's sums to the totals, without their padding.
    integer, intent(in) :: width
    type(pass_type), intent(in) :: pass
    type(sums_type), intent(in) :: sums
    real(real64), intent(inout), contiguous :: totals(:)
    integer :: at, j, k, l

    at = 0
    call append(sums%scalars)
    do k = 1, pass%outputs + merge(1, 0, pass%drift)
      call append(sums%gradient(:width, k))
    end do
    if (is_square(pass)) then
      ! Each block's lower triangle, in the blocks on and below the diagonal.
      do l = 1, pass%outputs
        do j = 1, width
          at = at + (l - 1) * width
          do k = l, pass%outputs
            at = at + j - 1
            call append(sums%matrix(j:width, j, k * (k - 1) / 2 + l))
          end do
        end do
      end do
    else
      do l = 1, size(sums%matrix, 3)
        call append(sums%matrix(:width, 1, l))
      end do
    end if

  contains

    subroutine append(part)
      real(real64), intent(in), contiguous :: part(:)

      totals(at + 1:at + size(part)) = totals(at + 1:at + size(part)) + part
      at = at + size(part)
    end subroutine append

  end subroutine add_sums

  subroutine complete(width, outputs, matrix)
    !! A symmetric matrix of symmetric blocks, from the lower triangles of its lower blocks.
    integer, intent(in) :: width, outputs
    real(real64), intent(inout) :: matrix(width * outputs, width * outputs)
    integer :: k, l

    do l = 0, width * (outputs - 1), width
      do k = l + width, width * (outputs - 1), width
        call mirror(matrix(k + 1:k + width, l + 1:l + width))
      end do
    end do
    call mirror(matrix)
  end subroutine complete

end module athena_py__linear_pass
