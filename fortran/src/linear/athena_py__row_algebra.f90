module athena_py__row_algebra
  !! Products with a tile of rows, dense or sparse. Vectors over rows are padded as the tile is.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  use athena_py__design, only: design_type, lanes, row_block, tile_type
  implicit none (type, external)
  private
  public :: multiply, add_rows, add_squares, add_gram, clear_row

  integer, parameter, public :: max_height = 256

contains

  subroutine multiply(design, tile, coef, output, predictor)
    type(design_type), intent(in) :: design
    type(tile_type), intent(in) :: tile
    real(real64), intent(in), contiguous :: coef(:, :)  !! The tile was loaded with its first column
    integer, intent(in) :: output
    real(real64), intent(out) :: predictor(max_height)
    real(real64) :: products(lanes, max_height)

    if (design%sparse) then
      call sparse_multiply(tile%rows, tile%starts, tile%columns, tile%values, coef(:, output), &
                           merge(coef(design%width, output), 0.0_real64, design%intercept), &
                           predictor)
    else if (tile%by_columns) then
      predictor(:tile%rows) = tile%predictor(:tile%rows)
    else if (design%whole_rows .and. output == 1) then
      call add_lanes(tile%rows, tile%products, predictor)
    else
      call dense_multiply(design%padded, padded_rows(tile), tile%z, coef(:, output), products)
      call add_lanes(tile%rows, products, predictor)
    end if
  end subroutine multiply

  subroutine add_rows(design, tile, weights, total)
    !! Adds the rows, each times its weight.
    type(design_type), intent(in) :: design
    type(tile_type), intent(in) :: tile
    real(real64), intent(in) :: weights(max_height)
    real(real64), intent(inout) :: total(design%padded)
    real(real64) :: intercept

    if (design%sparse) then
      call sparse_add(tile%rows, tile%starts, tile%columns, tile%values, weights, .false., total)
      if (design%intercept) total(design%width) = total(design%width) + sum(weights(:tile%rows))
    else if (tile%by_columns) then
      call columns_add(tile%rows, tile%z, weights, .false., total)
    else if (associated(tile%borrowed)) then
      intercept = total(design%width) + sum(weights(:tile%rows))
      call dense_add(design%features, size(tile%borrowed, 1, int64), tile%rows, tile%borrowed, &
                     weights, total)
      if (design%intercept) total(design%width) = intercept
    else
      call dense_add(design%padded, int(design%padded, int64), padded_rows(tile), tile%z, &
                     weights, total)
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
    else if (tile%by_columns) then
      call columns_add(tile%rows, tile%z, weights, .true., total)
    else
      do i = 1, tile%rows
        total = total + weights(i) * tile%z(:, i)**2
      end do
    end if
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
    if (.not. design%sparse) then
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
  end subroutine add_gram

  subroutine clear_row(design, tile, row)
    !! Makes a dense row harmless, whatever it holds. Sparse rows of weight zero are skipped.
    type(design_type), intent(in) :: design
    type(tile_type), intent(inout) :: tile
    integer, intent(in) :: row

    if (tile%by_columns) then
      tile%z(row, :) = 0
    else if (.not. design%sparse) then
      tile%z(:, row) = 0
    end if
  end subroutine clear_row

  pure integer function padded_rows(tile)
    type(tile_type), intent(in) :: tile

    padded_rows = tile%rows + modulo(-tile%rows, row_block)
  end function padded_rows

  subroutine dense_multiply(padded, rows, z, coef, sums)
    integer, intent(in) :: padded, rows
    real(real64), intent(in) :: z(padded, rows), coef(padded)
    real(real64), intent(out) :: sums(lanes, rows)
    real(real64), dimension(lanes) :: s1, s2, s3, s4
    integer :: i, j, k

    do i = 1, rows, row_block
      s1 = 0
      s2 = 0
      s3 = 0
      s4 = 0
      do j = 0, padded - 1, lanes
        !GCC$ unroll 1
        do k = 1, lanes
          s1(k) = s1(k) + z(j + k, i) * coef(j + k)
          s2(k) = s2(k) + z(j + k, i + 1) * coef(j + k)
          s3(k) = s3(k) + z(j + k, i + 2) * coef(j + k)
          s4(k) = s4(k) + z(j + k, i + 3) * coef(j + k)
        end do
      end do
      sums(:, i) = s1
      sums(:, i + 1) = s2
      sums(:, i + 2) = s3
      sums(:, i + 3) = s4
    end do
  end subroutine dense_multiply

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

  subroutine dense_add(width, step, rows, z, weights, total)
    !! Adds whole vectors, so entries of `total` beyond `width` take what follows each row.
    integer, intent(in) :: width, rows
    integer(int64), value :: step
    real(real64), intent(in) :: z(step * (rows - 1) + lanes * ((width - 1) / lanes + 1))
    real(real64), intent(in) :: weights(rows)
    real(real64), intent(inout) :: total(lanes * ((width - 1) / lanes + 1))
    real(real64), dimension(lanes) :: s1, s2, s3, s4
    integer(int64) :: at, i, j, k

    do j = 0, width - 1, lanes
      s1 = 0
      s2 = 0
      s3 = 0
      s4 = 0
      do i = 1, rows, row_block
        at = (i - 1) * step + j
        !GCC$ unroll 1
        do k = 1, lanes
          s1(k) = s1(k) + weights(i) * z(at + k)
          s2(k) = s2(k) + weights(i + 1) * z(at + step + k)
          s3(k) = s3(k) + weights(i + 2) * z(at + 2 * step + k)
          s4(k) = s4(k) + weights(i + 3) * z(at + 3 * step + k)
        end do
      end do
      !GCC$ unroll 1
      do k = 1, lanes
        total(j + k) = total(j + k) + ((s1(k) + s2(k)) + (s3(k) + s4(k)))
      end do
    end do
  end subroutine dense_add

  subroutine columns_add(rows, z, weights, squares, total)
    integer, intent(in) :: rows
    real(real64), intent(in), contiguous :: z(:, :)
    real(real64), intent(in) :: weights(rows)
    logical, intent(in) :: squares
    real(real64), intent(inout) :: total(size(z, 2))
    real(real64) :: sums(lanes)
    integer(int64) :: i, j, k, whole

    whole = rows - mod(rows, lanes)
    do j = 1, size(z, 2)
      if (squares) then
        total(j) = total(j) + sum(weights * z(:rows, j)**2)
        cycle
      end if
      sums = 0
      do i = 0, whole - 1, lanes
        !GCC$ unroll 1
        do k = 1, lanes
          sums(k) = sums(k) + weights(i + k) * z(i + k, j)
        end do
      end do
      total(j) = total(j) + (sum(sums) + sum(weights(whole + 1:) * z(whole + 1:rows, j)))
    end do
  end subroutine columns_add

  subroutine dense_gram(padded, width, height, z, rows, kept, weights, gram)
    !! Works on one square of `lanes` vectors at a time, which stay in registers.
    integer, intent(in) :: padded, width, height, rows, kept(rows)
    real(real64), intent(in) :: z(padded * height), weights(rows)
    real(real64), intent(inout) :: gram(padded, padded)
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
