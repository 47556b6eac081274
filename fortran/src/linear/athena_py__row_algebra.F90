module athena_py__row_algebra
  !! Products with a tile of rows, dense or sparse. Vectors over rows are padded as the tile is.
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_null_ptr
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use athena_py__design, only: design_type, lanes, row_block, tile_type
  use athena_py__gram, only: dense_gram
  use athena_py__matrix_product, only: add_row_products
  use athena_py__sums, only: sum_of => total
  use athena_py__vectors, only: vector_bits
  implicit none (type, external)
  private
  public :: multiply, add_rows, add_squares, add_gram, clear_row, is_wide
  public :: sparse_multiply, sparse_add

  integer, parameter, public :: max_height = 1024

contains

  subroutine multiply(design, tile, coef, predictor)
    type(design_type), intent(in) :: design
    type(tile_type), intent(in) :: tile
    real(real64), intent(in) :: coef(design%padded)
    real(real64), intent(out) :: predictor(tile%rows)
    real(real64) :: sums(lanes, max_height)

    if (design%sparse) then
      call sparse_multiply(tile%rows, tile%starts, tile%columns, tile%values, coef, predictor)
    else if (tile%borrowed%bytes == 0) then
      call multiply64(tile%z, size(tile%z, 1, int64), quarter(tile), whole_lanes(design), coef, &
                      sums)
      predictor = sum(sums(:, :tile%rows), dim=1)
      return  ! A copied tile holds the intercept's column
    else if (design%by_columns) then
      if (tile%borrowed%bytes == 4) call multiply_columns32(design, tile, coef, predictor)
      if (tile%borrowed%bytes == 8) call multiply_columns64(design, tile, coef, predictor)
    else
      if (tile%borrowed%bytes == 4) call multiply_borrowed32(design, tile, coef, sums)
      if (tile%borrowed%bytes == 8) call multiply_borrowed64(design, tile, coef, sums)
      predictor = sum(sums(:, :tile%rows), dim=1)
    end if
    if (design%intercept) predictor = predictor + coef(design%width)
  end subroutine multiply

  subroutine add_rows(design, tile, weights, total)
    !! Adds the rows, each times its weight.
    type(design_type), intent(in) :: design
    type(tile_type), intent(in) :: tile
    real(real64), intent(in) :: weights(max_height)
    real(real64), intent(inout) :: total(design%padded)

    if (design%sparse) then
      call sparse_add(tile%rows, tile%starts, tile%columns, tile%values, weights, .false., total)
    else if (tile%borrowed%bytes == 0) then
      call add64(tile%z, size(tile%z, 1, int64), quarter(tile), whole_lanes(design), weights, total)
      return
    else if (design%by_columns) then
      if (tile%borrowed%bytes == 4) call add_columns32(design, tile, weights, total)
      if (tile%borrowed%bytes == 8) call add_columns64(design, tile, weights, total)
    else
      if (tile%borrowed%bytes == 4) call add_borrowed32(design, tile, weights, total)
      if (tile%borrowed%bytes == 8) call add_borrowed64(design, tile, weights, total)
    end if
    if (design%intercept) total(design%width) = total(design%width) + sum_of(tile%rows, weights)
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
    type(tile_type), intent(in) :: tile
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
    if (is_wide(design)) then
      call add_kept(tile%z(:design%width, kept(:m)))
      return
    else if (.not. design%sparse) then
      call dense_gram(design%padded, design%width, tile%rows, tile%z, m, kept, kept_weights, gram)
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

  contains

    subroutine add_kept(z)
      real(real64), intent(in) :: z(:, :)

      call add_row_products(z, z, kept_weights(:m), .true., gram(:design%width, :design%width))
    end subroutine add_kept

  end subroutine add_gram

  pure logical function is_wide(design)
    !! Whether threads share out its Gram matrix, rather than each keeping one for its own rows.
    type(design_type), intent(in) :: design

    is_wide = .not. design%sparse .and. design%width > 640
  end function is_wide

  subroutine clear_row(design, tile, row)
    !! Makes a dense row harmless, whatever it holds. Sparse rows of weight zero are skipped.
    type(design_type), intent(in) :: design
    type(tile_type), intent(inout) :: tile
    integer, intent(in) :: row

    if (.not. design%sparse) tile%z(:, row) = 0
  end subroutine clear_row

  pure integer(int64) function quarter(tile)
    type(tile_type), intent(in) :: tile

    quarter = (tile%rows + row_block - 1) / row_block
  end function quarter

  pure integer(int64) function whole_lanes(design)
    !! The part of a copied row that is not only padding.
    type(design_type), intent(in) :: design

    whole_lanes = design%width + modulo(-design%width, lanes)
  end function whole_lanes

#define BITS 32
#include "dense_rows.inc"
#include "dense_columns.inc"
#undef BITS
#define BITS 64
#include "dense_rows.inc"
#include "dense_columns.inc"
#undef BITS

  subroutine sparse_multiply(rows, starts, columns, values, coef, predictor)
    integer, intent(in) :: rows
    integer(int64), intent(in) :: starts(rows + 1)
    integer(int32), intent(in), contiguous :: columns(:)
    real(real64), intent(in), contiguous :: values(:), coef(0:)
    real(real64), intent(out) :: predictor(rows)
    real(real64) :: odd, even  ! Two sums, so that a long row need not wait for each addition
    integer(int64) :: k
    integer :: i

    do i = 1, rows
      odd = 0
      even = 0
      !GCC$ novector
      !GCC$ unroll 1
      do k = starts(i) + 1, starts(i + 1) - 1, 2
        odd = odd + values(k) * coef(columns(k))
        even = even + values(k + 1) * coef(columns(k + 1))
      end do
      if (k == starts(i + 1)) odd = odd + values(k) * coef(columns(k))
      predictor(i) = odd + even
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
