module athena_py__matrix_product
  !! Large matrix products, on the same threads as the passes around them. The threads of a BLAS
  !! would spin against those for 0.1 s, and NumPy's and SciPy's against each other.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__block_product, only: add_product
  use athena_py__design, only: column_block, lanes, misalignment
  implicit none (type, external)
  private
  public :: add_row_products, mirror

  !> A strip of the right matrix stays in the level 1 cache, and a band of the left in level 2.
  integer, parameter :: strip = column_block, band = 12 * strip, most_depth = 256
  real(real64), parameter :: min_threaded = 2.0e6_real64

contains

  subroutine add_row_products(left, right, weights, lower, total)
    !! Adds the weighted inner product of each row of `left` with each of `right`. Every entry is
    !! summed in one order, whatever the threads.
    real(real64), intent(in) :: left(:, :), right(:, :)
    real(real64), intent(in) :: weights(:)  !! One for each column
    logical, intent(in) :: lower  !! What lies above the diagonal may be left out
    real(real64), intent(inout) :: total(:, :)
    real(real64), allocatable :: shared(:), own(:)
    integer :: depth, strips

    depth = min(most_depth, size(weights))
    strips = (size(right, 1) + strip - 1) / strip
    allocate(shared(int(strip * depth, int64) * strips + 8))
    !$omp parallel private(own) if (real(size(total, kind=int64)) * size(weights) > min_threaded)
    allocate(own(band * depth + 8))
    call by_depth(own(misalignment(own) + 1:), shared(misalignment(shared) + 1:))
    !$omp end parallel

  contains

    subroutine by_depth(band_room, strips_room)
      real(real64), intent(inout) :: band_room(strip, depth, band / strip)
      real(real64), intent(inout) :: strips_room(strip * depth, strips)
      real(real64) :: block(strip, strip), ones(depth)
      integer(int64) :: starts(depth)
      integer :: first, last, top, bottom, s, i, j, k

      starts = [(k * strip, k=0, depth - 1)]
      ones = 1
      do first = 1, size(weights), max(depth, 1)
        last = min(first + depth - 1, size(weights))
        !$omp do schedule(static)
        do s = 1, strips
          call pack(right((s - 1) * strip + 1:, first:last), weights(first:), strips_room(:, s))
        end do
        ! The longest bands of a triangle come first.
        !$omp do schedule(dynamic)
        do top = (size(left, 1) - 1) / band * band + 1, 1, -band
          bottom = min(top + band - 1, size(left, 1))
          do i = top, bottom, strip
            call pack(left(i:, first:last), ones, band_room(:, :, (i - top) / strip + 1))
          end do
          do s = 1, merge(min(strips, (bottom - 1) / strip + 1), strips, lower)
            j = (s - 1) * strip + 1
            do i = merge(max(top, j), top, lower), bottom, strip
              block = 0
              do k = 1, strip, lanes
                call add_product(last - first + 1, band_room(:, :, (i - top) / strip + 1), &
                                 int(strip, int64), strips_room(k:, s), starts, int(strip, int64), &
                                 block(1, k))
              end do
              call add_block(block, total(i:, j:))
            end do
          end do
        end do
      end do
    end subroutine by_depth

  end subroutine add_row_products

  subroutine mirror(matrix)
    !! Copies the lower triangle to the upper, in strips, so that whole cache lines are read.
    real(real64), intent(inout) :: matrix(:, :)
    integer :: first, i, j

    do first = 1, size(matrix, 1), strip
      do i = 1, min(first + strip, size(matrix, 1))
        do j = max(first, i + 1), min(first + strip - 1, size(matrix, 1))
          matrix(i, j) = matrix(j, i)
        end do
      end do
    end do
  end subroutine mirror

  pure subroutine pack(matrix, weights, packed)
    !! Its first rows, filled up with zeros.
    real(real64), intent(in) :: matrix(:, :), weights(:)
    real(real64), intent(out) :: packed(strip, size(matrix, 2))
    integer :: i, k

    if (size(matrix, 1) < strip) then
      packed = 0
      do i = 1, size(matrix, 1)
        packed(i, :) = weights(:size(matrix, 2)) * matrix(i, :)
      end do
      return
    end if
    do k = 1, size(matrix, 2)
      !$omp simd
      do i = 1, strip
        packed(i, k) = weights(k) * matrix(i, k)
      end do
    end do
  end subroutine pack

  pure subroutine add_block(block, total)
    real(real64), intent(in) :: block(strip, strip)
    real(real64), intent(inout) :: total(:, :)
    integer :: i, j

    do j = 1, min(strip, size(total, 2))
      !$omp simd
      do i = 1, min(strip, size(total, 1))
        total(i, j) = total(i, j) + block(i, j)
      end do
    end do
  end subroutine add_block

end module athena_py__matrix_product
