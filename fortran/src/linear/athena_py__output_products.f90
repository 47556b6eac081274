module athena_py__output_products
  !! Products of a copied dense tile with several outputs at once, so that each entry that is read
  !! serves more than one. Where the outputs run out, the last one stands in.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__block_product, only: add_product
  use athena_py__design, only: column_block, design_type, lanes, row_block
  use athena_py__row_algebra, only: max_height
  implicit none (type, external)
  private
  public :: by_blocks, multiply_outputs, add_outputs

contains

  pure logical function by_blocks(design, outputs)
    !! Whether these repay the copy.
    type(design_type), intent(in) :: design
    integer, intent(in) :: outputs

    by_blocks = .not. design%sparse .and. outputs > 2
  end function by_blocks

  subroutine multiply_outputs(padded, rows, outputs, z, coef, predictor)
    integer, intent(in) :: padded, rows, outputs
    real(real64), intent(in) :: z(padded, rows + modulo(-rows, row_block)), coef(padded, outputs)
    real(real64), intent(inout), contiguous :: predictor(:, :)  !! Its rows are padded too
    real(real64) :: sums(lanes, row_block, 2)
    integer :: i, k, next

    do i = 1, rows, row_block
      do k = 1, outputs, 2
        next = min(k + 1, outputs)
        call inner_block(int(padded, int64), z(1, i), coef(1, k), coef(1, next), sums)
        predictor(i:i + row_block - 1, k) = sum(sums(:, :, 1), dim=1)
        predictor(i:i + row_block - 1, next) = sum(sums(:, :, 2), dim=1)
      end do
    end do
  end subroutine multiply_outputs

  subroutine inner_block(padded, z, first, second, sums)
    integer(int64), value :: padded
    real(real64), intent(in) :: z(padded, row_block), first(padded), second(padded)
    real(real64), intent(out) :: sums(lanes, 2 * row_block)
    real(real64), dimension(lanes) :: s1, s2, s3, s4, s5, s6, s7, s8
    integer(int64) :: j, l

    s1 = 0
    s2 = 0
    s3 = 0
    s4 = 0
    s5 = 0
    s6 = 0
    s7 = 0
    s8 = 0
    !GCC$ unroll 1
    do j = 0, max(padded - 1, 0_int64), lanes  ! A loop that surely runs keeps sums in registers
      !GCC$ unroll 1
      do l = 1, lanes
        s1(l) = s1(l) + z(j + l, 1) * first(j + l)
        s5(l) = s5(l) + z(j + l, 1) * second(j + l)
        s2(l) = s2(l) + z(j + l, 2) * first(j + l)
        s6(l) = s6(l) + z(j + l, 2) * second(j + l)
        s3(l) = s3(l) + z(j + l, 3) * first(j + l)
        s7(l) = s7(l) + z(j + l, 3) * second(j + l)
        s4(l) = s4(l) + z(j + l, 4) * first(j + l)
        s8(l) = s8(l) + z(j + l, 4) * second(j + l)
      end do
    end do
    !GCC$ unroll 1
    do l = 1, lanes
      sums(l, :) = [s1(l), s2(l), s3(l), s4(l), s5(l), s6(l), s7(l), s8(l)]
    end do
  end subroutine inner_block

  subroutine add_outputs(padded, rows, outputs, z, weights, slopes, total)
    !! Adds the rows, each times its weight and its slope for that output.
    integer, intent(in) :: padded, rows, outputs
    real(real64), intent(in) :: z(padded * rows), weights(rows), slopes(:, :)
    real(real64), intent(inout) :: total(padded * (outputs + modulo(-outputs, lanes)))
    real(real64) :: factors(lanes * max_height)
    integer(int64) :: starts(max_height)
    integer :: first, i, j, k

    do i = 1, rows
      starts(i) = (i - 1) * lanes
    end do
    do first = 0, outputs - 1, lanes
      do k = 1, lanes
        factors(k:lanes * rows:lanes) = weights * slopes(:rows, min(first + k, outputs))
      end do
      do j = 1, padded, column_block
        call add_product(rows, z(j), int(padded, int64), factors, starts, int(padded, int64), &
                         total(first * padded + j))
      end do
    end do
  end subroutine add_outputs

end module athena_py__output_products
