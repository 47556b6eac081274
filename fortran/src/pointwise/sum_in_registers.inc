      ! For sum_loops.inc. Each lane of a vector adds eight terms in registers, by pairs.
      block
        integer(int64), parameter :: lanes = vector_bits / storage_size(1.0_wp), run = 8 * lanes
        real(wp) :: t(8), term, first, second
        real(real64) :: totals(lanes)
        integer(int64) :: whole, at, i, j, k

        whole = n - mod(int(n, int64), run)
        totals = 0
        do at = 0, whole - 1, run
          !GCC$ unroll 1
          do i = 1, lanes
            !GCC$ unroll 8
            do j = 1, 8
              k = at + (j - 1) * lanes + i
              call formula(predicted(k), expected(k), 0.0_wp, EASY, t(j), first, second)
              STORE(k)
            end do
            totals(i) = totals(i) + (((t(1) + t(2)) + (t(3) + t(4))) &
                                     + ((t(5) + t(6)) + (t(7) + t(8))))
          end do
        end do
        total = sum(totals(:lanes / 2) + totals(lanes / 2 + 1:))
        !$omp simd reduction(+:total) private(term, first, second)
        do k = whole + 1, n
          call formula(predicted(k), expected(k), 0.0_wp, EASY, term, first, second)
          total = total + term
          STORE(k)
        end do
      end block
