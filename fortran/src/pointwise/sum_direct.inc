      ! For sum_loops.inc. Each lane of a vector adds eight terms in a register.
      block
        use athena_py__sums, only: vector_bits
        integer(int64), parameter :: lanes = vector_bits / storage_size(1.0_wp), run = 8 * lanes
        real(wp) :: part, term, first, second
        real(real64) :: totals(lanes)
        integer(int64) :: whole, at, i, j, k

        whole = n - mod(int(n, int64), run)
        totals = 0
        do at = 0, whole - 1, run
          !GCC$ unroll 1
          do i = 1, lanes
            part = -0.0_wp  ! Unlike 0, it costs nothing to add
            !GCC$ unroll 8
            do j = 0, run - 1, lanes
              k = at + j + i
              call formula(predicted(k), expected(k), 0.0_wp, HARD, term, first, second)
              part = part + term
              STORE(k)
            end do
            totals(i) = totals(i) + part
          end do
        end do
        total = sum(totals(:lanes / 2) + totals(lanes / 2 + 1:))
        !$omp simd reduction(+:total) private(term, first, second)
        do k = whole + 1, n
          call formula(predicted(k), expected(k), 0.0_wp, HARD, term, first, second)
          total = total + term
          STORE(k)
        end do
      end block
