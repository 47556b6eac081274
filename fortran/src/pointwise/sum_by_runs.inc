      ! For sum_loops.inc. Each run of elements is added to the last. The sums wait in memory, which
      ! leaves the registers to a long formula.
      block
        integer, parameter :: q = 1024 / storage_size(1.0_wp), run = 4 * q
        integer, parameter :: span = run * merge(4, 64, wp == real32)
        real(wp) :: sums(run), staged(run), term, first, second
        real(real64) :: totals(q)
        integer(int64) :: start, finish, at, m, i
#ifdef LEAVES_LOGARITHM
        ! One logarithm serves a whole product. `gains` is that less 1, to keep small digits.
        real(wp) :: gains(run), odds

        gains = 0
#endif
        staged = 0
        totals = 0
        do start = 0, n - 1, span
          sums = 0
          finish = min(start + span, int(n, int64))
          do at = start, finish - 1, run
            m = min(finish - at, int(run, int64))
#ifdef FIRST_STAGE
            do i = 1, merge(m, 0_int64, STAGED_IF)
              staged(i) = first_stage(predicted(at + i), expected(at + i), EASY)
            end do
#endif
            do i = 1, m
#ifdef LEAVES_LOGARITHM
              call formula(predicted(at + i), expected(at + i), staged(i), EASY, term, first, &
                           second, odds)
              gains(i) = gains(i) + odds * (1 + gains(i))
#else
              call formula(predicted(at + i), expected(at + i), staged(i), EASY, term, first, &
                           second)
#endif
              sums(i) = sums(i) + term
              STORE(at + i)
            end do
          end do
          totals = totals + ((sums(:q) + sums(q + 1:2 * q)) &
                             + (sums(2 * q + 1:3 * q) + sums(3 * q + 1:)))
        end do
#ifdef LEAVES_LOGARITHM
        sums(:2 * q) = log1p(gains(:2 * q) + gains(2 * q + 1:) * (1 + gains(:2 * q)))
        totals = totals + (sums(:q) + sums(q + 1:2 * q))
#endif
        if (q > 16) totals(:16) = totals(:16) + totals(q - 15:)
        total = sum((totals(1:4) + totals(5:8)) + (totals(9:12) + totals(13:16)))
      end block
