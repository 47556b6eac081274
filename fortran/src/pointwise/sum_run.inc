          ! Adds the M elements after `at` to the sums, for sum_loops.inc.
#ifdef FIRST_STAGE
          do i = 1, merge(M, 0_int64, STAGED_IF)
            staged(i) = first_stage(predicted(at + i), expected(at + i))
          end do
#endif
          if (present(slope)) then
            do i = 1, M
              call formula(predicted(at + i), expected(at + i), staged(i), HARD, term, first, &
                           second ODDS)
              ADD
              slope(at + i) = scale * first
            end do
          else
            do i = 1, M
              call formula(predicted(at + i), expected(at + i), staged(i), HARD, term, first, &
                           second ODDS)
              ADD
            end do
          end if
#undef M
