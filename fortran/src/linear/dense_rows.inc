  ! Products with a panel of dense rows of one precision, `row_block` rows at a time. A row's last
  ! vector overlaps the one before, so that nothing beyond its `width` entries is read.

  subroutine multiply/**/BITS(x, step, m, width, coef, sums, ahead)
    integer, parameter :: span = 512 / BITS
    integer(int64), value :: step
    integer, value :: m, width
    real(real/**/BITS), intent(in) :: x((m - 1) * step + width)
    real(real64), intent(in) :: coef(width)
    real(real64), intent(out) :: sums(lanes, m)
    type(fetcher_type), intent(inout) :: ahead
    real(real64), dimension(span) :: last, s1, s2, s3, s4
    integer(int64) :: whole, at, i, j, k

    whole = (width - 1) / span * span
    !GCC$ unroll 1
    do k = 1, span
      last(k) = merge(coef(width - span + k), 0.0_real64, width - span + k > whole)
    end do
    do i = 1, m, row_block
      call progress(ahead, row_block * width)
      at = (i - 1) * step + width - span
      !GCC$ unroll 1
      do k = 1, span
        s1(k) = x(at + k) * last(k)
        s2(k) = x(at + step + k) * last(k)
        s3(k) = x(at + 2 * step + k) * last(k)
        s4(k) = x(at + 3 * step + k) * last(k)
      end do
      !GCC$ unroll 1
      do j = 0, whole - 1, span
        at = (i - 1) * step + j
        !GCC$ unroll 1
        do k = 1, span
          s1(k) = s1(k) + x(at + k) * coef(j + k)
          s2(k) = s2(k) + x(at + step + k) * coef(j + k)
          s3(k) = s3(k) + x(at + 2 * step + k) * coef(j + k)
          s4(k) = s4(k) + x(at + 3 * step + k) * coef(j + k)
        end do
      end do
      !GCC$ unroll 1
      do k = 1, lanes
        sums(k, i) = merge(s1(k), s1(k) + s1(k + span - lanes), span == lanes)
        sums(k, i + 1) = merge(s2(k), s2(k) + s2(k + span - lanes), span == lanes)
        sums(k, i + 2) = merge(s3(k), s3(k) + s3(k + span - lanes), span == lanes)
        sums(k, i + 3) = merge(s4(k), s4(k) + s4(k + span - lanes), span == lanes)
      end do
    end do
  end subroutine multiply/**/BITS

  subroutine add/**/BITS(x, step, m, width, weights, total, ahead)
    integer, parameter :: span = 512 / BITS
    integer(int64), value :: step
    integer, value :: m, width
    real(real/**/BITS), intent(in) :: x((m - 1) * step + width)
    real(real64), intent(in) :: weights(m)
    real(real64), intent(inout) :: total(width)
    type(fetcher_type), intent(inout) :: ahead
    real(real64) :: last(span), w1, w2, w3, w4
    integer(int64) :: whole, at, i, j, k

    whole = (width - 1) / span * span
    last = 0
    do i = 1, m, row_block
      call progress(ahead, row_block * width)
      w1 = weights(i)
      w2 = weights(i + 1)
      w3 = weights(i + 2)
      w4 = weights(i + 3)
      !GCC$ unroll 1
      do j = 0, whole - 1, span
        at = (i - 1) * step + j
        !GCC$ unroll 1
        do k = 1, span
          total(j + k) = total(j + k) + (w1 * x(at + k) + w2 * x(at + step + k) &
                                         + w3 * x(at + 2 * step + k) + w4 * x(at + 3 * step + k))
        end do
      end do
      at = (i - 1) * step + width - span
      !GCC$ unroll 1
      do k = 1, span
        last(k) = last(k) + (w1 * x(at + k) + w2 * x(at + step + k) &
                             + w3 * x(at + 2 * step + k) + w4 * x(at + 3 * step + k))
      end do
    end do
    total(whole + 1:) = total(whole + 1:) + last(span - (width - whole) + 1:)
  end subroutine add/**/BITS
