module athena_py__row_algebra
  !! Products with a tile of rows, dense or sparse. Vectors over rows are padded as the tile is.
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_loc, c_null_ptr
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use athena_py__design, only: design_type, lanes, row_block, tile_type, view_type
  use athena_py__fetcher, only: catch_up, fetcher_type
  use athena_py__sums, only: sum_of => total
  implicit none (type, external)
  private
  public :: multiply, add_rows, add_squares, add_gram, clear_row

  integer, parameter, public :: max_height = 256
  integer, parameter :: panel = 96  !! Columns at a time, so that the fetcher is called often

contains

  subroutine multiply(design, tile, coef, loaded_with, predictor)
    type(design_type), intent(in) :: design
    type(tile_type), intent(inout) :: tile
    real(real64), intent(in) :: coef(design%padded)
    logical, intent(in) :: loaded_with  !! Whether the tile was loaded with these coefficients
    real(real64), intent(out) :: predictor(max_height)
    real(real64) :: products(lanes, max_height)

    if (design%sparse) then
      call sparse_multiply(tile%rows, tile%starts, tile%columns, tile%values, coef, &
                           merge(coef(design%width), 0.0_real64, design%intercept), &
                           predictor)
    else if (tile%borrowed%bytes /= 0) then
      if (design%by_columns) then
        if (tile%borrowed%bytes == 4) call multiply_columns32(design, tile, coef, predictor)
        if (tile%borrowed%bytes == 8) call multiply_columns64(design, tile, coef, predictor)
      else
        call multiply_panels(tile%borrowed, tile%rows, design%features, coef, products, tile%ahead)
        call add_lanes(tile%rows, products, predictor)
      end if
      if (design%intercept) predictor(:tile%rows) = predictor(:tile%rows) + coef(design%width)
    else if (design%whole_rows .and. loaded_with) then
      call add_lanes(tile%rows, tile%products, predictor)
    else
      call multiply_panels(copied(tile), padded_rows(tile), design%padded, coef, products, &
                           tile%ahead)
      call add_lanes(tile%rows, products, predictor)
    end if
  end subroutine multiply

  subroutine add_rows(design, tile, weights, total)
    !! Adds the rows, each times its weight.
    type(design_type), intent(in) :: design
    type(tile_type), intent(inout) :: tile
    real(real64), intent(in) :: weights(max_height)
    real(real64), intent(inout) :: total(design%padded)

    if (design%sparse) then
      call sparse_add(tile%rows, tile%starts, tile%columns, tile%values, weights, .false., total)
    else if (design%by_columns .and. tile%borrowed%bytes == 4) then
      call add_columns32(design, tile, weights, total)
    else if (design%by_columns .and. tile%borrowed%bytes == 8) then
      call add_columns64(design, tile, weights, total)
    else if (tile%borrowed%bytes /= 0) then
      call add_panels(tile%borrowed, tile%rows, design%features, weights, total, tile%ahead)
    else
      call add_panels(copied(tile), padded_rows(tile), design%padded, weights, total, tile%ahead)
    end if
    if (design%intercept .and. (design%sparse .or. tile%borrowed%bytes /= 0)) then
      total(design%width) = total(design%width) + sum_of(tile%rows, weights)
    end if
  end subroutine add_rows

  subroutine add_squares(design, tile, weights, total)
    !! Adds the diagonal of what `add_gram` would.
    type(design_type), intent(in) :: design
    type(tile_type), intent(in) :: tile
    real(real64), intent(in) :: weights(max_height)
    real(real64), intent(inout) :: total(design%padded)
    integer :: i

    if (design%sparse) then
      call sparse_add(tile%rows, tile%starts, tile%columns, tile%values, weights, .true., total)
      if (design%intercept) total(design%width) = total(design%width) + sum(weights(:tile%rows))
    else
      do i = 1, tile%rows, row_block
        call add_block(tile%z(:, i:i + row_block - 1), weights(i:), total)
      end do
    end if

  contains

    pure subroutine add_block(z, w, total)
      real(real64), intent(in) :: z(design%padded, row_block), w(row_block)
      real(real64), intent(inout) :: total(design%padded)

      total = total + (w(1) * z(:, 1)**2 + w(2) * z(:, 2)**2 &
                       + w(3) * z(:, 3)**2 + w(4) * z(:, 4)**2)
    end subroutine add_block

  end subroutine add_squares

  subroutine add_gram(design, tile, weights, gram)
    !! Adds each row's outer product times its weight. Only the lower triangle is of use.
    type(design_type), intent(in) :: design
    type(tile_type), intent(inout) :: tile
    real(real64), intent(in) :: weights(max_height)
    real(real64), intent(inout) :: gram(design%padded, design%padded)
    real(real64) :: kept_weights(max_height), weighted
    integer(int64) :: a, b
    integer :: kept(max_height), m, i, j

    m = 0
    do i = 1, tile%rows
      kept(m + 1) = i
      kept_weights(m + 1) = weights(i)
      m = m + merge(0, 1, weights(i) == 0)
    end do
    if (.not. design%sparse) then
      call dense_gram(design%padded, design%width, tile%rows, tile%z, m, kept, kept_weights, gram, &
                      tile%ahead)
      return
    end if
    do i = 1, m
      do a = tile%starts(kept(i)) + 1, tile%starts(kept(i) + 1)
        j = tile%columns(a) + 1
        weighted = kept_weights(i) * tile%values(a)
        do b = a, tile%starts(kept(i) + 1)
          gram(tile%columns(b) + 1, j) = gram(tile%columns(b) + 1, j) + weighted * tile%values(b)
        end do
        if (design%intercept) gram(design%width, j) = gram(design%width, j) + weighted
      end do
    end do
    j = design%width
    if (design%intercept) gram(j, j) = gram(j, j) + sum(kept_weights(:m))
  end subroutine add_gram

  subroutine clear_row(design, tile, row)
    !! Makes a dense row harmless, whatever it holds. Sparse rows of weight zero are skipped.
    type(design_type), intent(in) :: design
    type(tile_type), intent(inout) :: tile
    integer, intent(in) :: row

    if (.not. design%sparse) tile%z(:, row) = 0
  end subroutine clear_row

  pure integer function padded_rows(tile)
    type(tile_type), intent(in) :: tile

    padded_rows = tile%rows + modulo(-tile%rows, row_block)
  end function padded_rows

  subroutine multiply_panels(rows, m, width, coef, sums, ahead)
    type(view_type), intent(in) :: rows
    integer, intent(in) :: m, width
    real(real64), intent(in) :: coef(width)
    real(real64), intent(out) :: sums(lanes, m)
    type(fetcher_type), intent(inout) :: ahead
    real(real32), pointer, contiguous :: narrow(:)
    real(real64), pointer, contiguous :: wide(:)
    real(real64) :: earlier(lanes, max_height)
    integer :: first, n

    call point_at(rows, m, width, narrow, wide)
    first = 1
    do while (first <= width)
      n = panel_width(width - first + 1, ahead)
      if (first > 1) earlier(:, :m) = sums
      if (rows%bytes == 4) then
        call multiply32(narrow(first:), rows%row_step, m, n, coef(first:), sums, ahead)
      else
        call multiply64(wide(first:), rows%row_step, m, n, coef(first:), sums, ahead)
      end if
      if (first > 1) sums = sums + earlier(:, :m)
      first = first + n
    end do
  end subroutine multiply_panels

  subroutine add_panels(rows, m, width, weights, total, ahead)
    type(view_type), intent(in) :: rows
    integer, intent(in) :: m, width
    real(real64), intent(in) :: weights(m)
    real(real64), intent(inout) :: total(width)
    type(fetcher_type), intent(inout) :: ahead
    real(real32), pointer, contiguous :: narrow(:)
    real(real64), pointer, contiguous :: wide(:)
    integer :: first, n

    call point_at(rows, m, width, narrow, wide)
    first = 1
    do while (first <= width)
      n = panel_width(width - first + 1, ahead)
      if (rows%bytes == 4) then
        call add32(narrow(first:), rows%row_step, m, n, weights, total(first:), ahead)
      else
        call add64(wide(first:), rows%row_step, m, n, weights, total(first:), ahead)
      end if
      first = first + n
    end do
  end subroutine add_panels

  subroutine point_at(rows, m, width, narrow, wide)
    !! The rows' entries, as either precision.
    type(view_type), intent(in) :: rows
    integer, intent(in) :: m, width
    real(real32), intent(out), pointer, contiguous :: narrow(:)
    real(real64), intent(out), pointer, contiguous :: wide(:)

    call c_f_pointer(transfer(rows%address, c_null_ptr), narrow, [(m - 1) * rows%row_step + width])
    call c_f_pointer(transfer(rows%address, c_null_ptr), wide, shape(narrow, int64))
  end subroutine point_at

  pure integer function panel_width(left, ahead)
    !! The last panel takes what would be too narrow for another.
    integer, intent(in) :: left
    type(fetcher_type), intent(in) :: ahead

    panel_width = merge(panel, left, ahead%rate > 0 .and. left >= panel + panel / 2)
  end function panel_width

  subroutine progress(ahead, entries)
    type(fetcher_type), intent(inout) :: ahead
    integer, intent(in) :: entries

    ahead%done = ahead%done + entries
    if (ahead%done >= ahead%patience) call catch_up(ahead)
  end subroutine progress

  type(view_type) function copied(tile)
    type(tile_type), intent(in) :: tile

    copied = view_type(transfer(c_loc(tile%z), 0_int64), tile%rows, size(tile%z, 1), 1, 8)
  end function copied

#define BITS 32
#include "dense_rows.inc"
#include "dense_columns.inc"
#undef BITS
#define BITS 64
#include "dense_rows.inc"
#include "dense_columns.inc"
#undef BITS

  subroutine add_lanes(rows, sums, predictor)
    integer, intent(in) :: rows
    real(real64), intent(in) :: sums(lanes, rows)
    real(real64), intent(out) :: predictor(rows)
    integer :: i

    do i = 1, rows
      predictor(i) = ((sums(1, i) + sums(2, i)) + (sums(3, i) + sums(4, i))) &
                   + ((sums(5, i) + sums(6, i)) + (sums(7, i) + sums(8, i)))
    end do
  end subroutine add_lanes

  subroutine dense_gram(padded, width, height, z, rows, kept, weights, gram, ahead)
    !! Works on one square of `lanes` vectors at a time, which stay in registers.
    integer, intent(in) :: padded, width, height, rows, kept(rows)
    real(real64), intent(in) :: z(padded * height), weights(rows)
    real(real64), intent(inout) :: gram(padded, padded)
    type(fetcher_type), intent(inout) :: ahead
    real(real64), dimension(lanes) :: s1, s2, s3, s4, s5, s6, s7, s8
    real(real64) :: weighted(lanes, max_height)
    integer(int64) :: starts(max_height), a, b, at, i, k

    starts(:rows) = (kept - 1) * padded
    do a = 0, width - 1, lanes
      do i = 1, rows
        at = starts(i) + a
        !GCC$ unroll 1
        do k = 1, lanes
          weighted(k, i) = weights(i) * z(at + k)
        end do
      end do
      do b = 0, a, lanes
        call progress(ahead, height * lanes)
        s1 = 0
        s2 = 0
        s3 = 0
        s4 = 0
        s5 = 0
        s6 = 0
        s7 = 0
        s8 = 0
        do i = 1, rows
          at = starts(i) + b
          !GCC$ unroll 1
          do k = 1, lanes
            s1(k) = s1(k) + weighted(k, i) * z(at + 1)
            s2(k) = s2(k) + weighted(k, i) * z(at + 2)
            s3(k) = s3(k) + weighted(k, i) * z(at + 3)
            s4(k) = s4(k) + weighted(k, i) * z(at + 4)
            s5(k) = s5(k) + weighted(k, i) * z(at + 5)
            s6(k) = s6(k) + weighted(k, i) * z(at + 6)
            s7(k) = s7(k) + weighted(k, i) * z(at + 7)
            s8(k) = s8(k) + weighted(k, i) * z(at + 8)
          end do
        end do
        !GCC$ ivdep
        !GCC$ unroll 1
        do k = 1, lanes
          gram(a + k, b + 1) = gram(a + k, b + 1) + s1(k)
          gram(a + k, b + 2) = gram(a + k, b + 2) + s2(k)
          gram(a + k, b + 3) = gram(a + k, b + 3) + s3(k)
          gram(a + k, b + 4) = gram(a + k, b + 4) + s4(k)
          gram(a + k, b + 5) = gram(a + k, b + 5) + s5(k)
          gram(a + k, b + 6) = gram(a + k, b + 6) + s6(k)
          gram(a + k, b + 7) = gram(a + k, b + 7) + s7(k)
          gram(a + k, b + 8) = gram(a + k, b + 8) + s8(k)
        end do
      end do
    end do
  end subroutine dense_gram

  subroutine sparse_multiply(rows, starts, columns, values, coef, intercept, predictor)
    integer, intent(in) :: rows
    integer(int64), intent(in) :: starts(rows + 1)
    integer(int32), intent(in), contiguous :: columns(:)
    real(real64), intent(in), contiguous :: values(:), coef(0:)
    real(real64), intent(in) :: intercept
    real(real64), intent(out) :: predictor(rows)
    real(real64) :: total
    integer(int64) :: k
    integer :: i

    do i = 1, rows
      total = 0
      do k = starts(i) + 1, starts(i + 1)
        total = total + values(k) * coef(columns(k))
      end do
      predictor(i) = total + intercept
    end do
  end subroutine sparse_multiply

  subroutine sparse_add(rows, starts, columns, values, weights, squares, total)
    integer, intent(in) :: rows
    integer(int64), intent(in) :: starts(rows + 1)
    integer(int32), intent(in), contiguous :: columns(:)
    real(real64), intent(in), contiguous :: values(:)
    real(real64), intent(in) :: weights(rows)
    logical, intent(in) :: squares
    real(real64), intent(inout), contiguous :: total(0:)
    integer(int64) :: k
    integer :: i

    do i = 1, rows
      if (weights(i) == 0) cycle
      do k = starts(i) + 1, starts(i + 1)
        total(columns(k)) = total(columns(k)) &
                            + weights(i) * merge(values(k)**2, values(k), squares)
      end do
    end do
  end subroutine sparse_add

end module athena_py__row_algebra
