  ! Products with dense rows of one precision. Each step takes a row from each quarter of the tile:
  ! memory serves four streams faster than one. A row's last vector overlaps the one before, so that
  ! nothing beyond its `width` entries is read. Without `centre` and `factor`, rows are as they lie.

  subroutine multiply_borrowed/**/BITS(design, tile, coef, sums)
    type(design_type), intent(in) :: design
    type(tile_type), intent(in) :: tile
    real(real64), intent(in) :: coef(design%features)
    real(real64), intent(out) :: sums(lanes, tile%rows)
    real(real/**/BITS), pointer, contiguous :: x(:)

    associate (step => tile%borrowed%row_step, width => int(design%features, int64))
      call c_f_pointer(transfer(tile%borrowed%address, c_null_ptr), x, &
                       [(tile%rows - 1) * step + width])
      ! Two calls give two loops, one of which has less to do.
      if (design%plain) then
        call multiply/**/BITS(x, step, quarter(tile), width, coef, sums)
      else
        call multiply/**/BITS(x, step, quarter(tile), width, coef, sums, design%centre, &
                              design%factor)
      end if
    end associate
  end subroutine multiply_borrowed/**/BITS

  subroutine add_borrowed/**/BITS(design, tile, weights, total)
    type(design_type), intent(in) :: design
    type(tile_type), intent(in) :: tile
    real(real64), intent(in) :: weights(tile%rows)
    real(real64), intent(inout) :: total(design%features)
    real(real/**/BITS), pointer, contiguous :: x(:)

    associate (step => tile%borrowed%row_step, width => int(design%features, int64))
      call c_f_pointer(transfer(tile%borrowed%address, c_null_ptr), x, &
                       [(tile%rows - 1) * step + width])
      if (design%plain) then
        call add/**/BITS(x, step, quarter(tile), width, weights, total)
      else
        call add/**/BITS(x, step, quarter(tile), width, weights, total, design%centre, &
                         design%factor)
      end if
    end associate
  end subroutine add_borrowed/**/BITS

  subroutine multiply/**/BITS(x, step, quarter, width, coef, sums, centre, factor)
    integer, parameter :: span = vector_bits / BITS
    integer(int64), value :: step, quarter, width
    real(real/**/BITS), intent(in) :: x((row_block * quarter - 1) * step + width)
    real(real64), intent(in) :: coef(width)
    real(real64), intent(out) :: sums(lanes, quarter, row_block)
    real(real64), intent(in), optional :: centre(width), factor(width)
    real(real64), dimension(span) :: last, s1, s2, s3, s4
    integer(int64) :: vectors, gap, at, i, j, k

    vectors = max(1_int64, (width - 1) / span)  ! A loop that surely runs keeps sums in registers
    gap = quarter * step
    do k = 1, span
      last(k) = merge(1, 0, width - span + k > vectors * span)
    end do
    do i = 1, quarter
      at = (i - 1) * step
      s1 = 0
      s2 = 0
      s3 = 0
      s4 = 0
      !GCC$ unroll 1
      do j = 0, vectors - 1
        !GCC$ unroll 1
        do k = 1, span
          call add_column(j * span + k, 1.0_real64, s1(k), s2(k), s3(k), s4(k))
        end do
      end do
      !GCC$ unroll 1
      do k = 1, span
        call add_column(width - span + k, last(k), s1(k), s2(k), s3(k), s4(k))
      end do
      !GCC$ ivdep
      !GCC$ unroll 1
      do k = 1, lanes
        sums(k, i, 1) = merge(s1(k), s1(k) + s1(k + span - lanes), span == lanes)
        sums(k, i, 2) = merge(s2(k), s2(k) + s2(k + span - lanes), span == lanes)
        sums(k, i, 3) = merge(s3(k), s3(k) + s3(k + span - lanes), span == lanes)
        sums(k, i, 4) = merge(s4(k), s4(k) + s4(k + span - lanes), span == lanes)
      end do
    end do

  contains

    pure subroutine add_column(j, share, t1, t2, t3, t4)
      integer(int64), value :: j
      real(real64), value :: share
      real(real64), intent(inout) :: t1, t2, t3, t4
      real(real64) :: c, w

      c = 0
      w = share * coef(j)
      if (present(centre)) c = centre(j)
      if (present(centre)) w = w * factor(j)
      t1 = t1 + (x(at + j) - c) * w
      t2 = t2 + (x(at + gap + j) - c) * w
      t3 = t3 + (x(at + 2 * gap + j) - c) * w
      t4 = t4 + (x(at + 3 * gap + j) - c) * w
    end subroutine add_column

  end subroutine multiply/**/BITS

  subroutine add/**/BITS(x, step, quarter, width, weights, total, centre, factor)
    integer, parameter :: span = vector_bits / BITS
    integer(int64), value :: step, quarter, width
    real(real/**/BITS), intent(in) :: x((row_block * quarter - 1) * step + width)
    real(real64), intent(in) :: weights(quarter, row_block)
    real(real64), intent(inout) :: total(width)
    real(real64), intent(in), optional :: centre(width), factor(width)
    real(real64) :: last(span), w1, w2, w3, w4
    integer(int64) :: whole, gap, at, i, j

    whole = iand(width - 1, -int(span, int64))
    gap = quarter * step
    last = 0
    do i = 1, quarter
      w1 = weights(i, 1)
      w2 = weights(i, 2)
      w3 = weights(i, 3)
      w4 = weights(i, 4)
      at = (i - 1) * step
      !GCC$ ivdep
      do j = 1, whole
        total(j) = plus_column(j, total(j))
      end do
      !GCC$ unroll 1
      do j = 1, span
        last(j) = plus_column(width - span + j, last(j))
      end do
    end do
    total(whole + 1:) = total(whole + 1:) + last(span - (width - whole) + 1:)

  contains

    pure real(real64) function plus_column(j, before)
      integer(int64), value :: j
      real(real64), value :: before
      real(real64) :: c, f

      c = 0
      f = 1
      if (present(centre)) c = centre(j)
      if (present(centre)) f = factor(j)
      plus_column = before + f * (w1 * (x(at + j) - c) + w2 * (x(at + gap + j) - c) &
                                  + w3 * (x(at + 2 * gap + j) - c) + w4 * (x(at + 3 * gap + j) - c))
    end function plus_column

  end subroutine add/**/BITS
