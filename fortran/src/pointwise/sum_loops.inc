    ! Each run of elements is added to the last, entry by entry. Unlike a sum in one variable, that
    ! vectorises without leave to reorder, and no addition waits for the one before. After a few
    ! runs in real32, the sums go on in real64.
    block
      use, intrinsic :: iso_fortran_env, only: compiler_options
      ! Runs of a constant length keep a short formula's sums in registers, where there are 32.
      logical, parameter :: many_registers = index(compiler_options(), "vector-width=512") > 0
      integer, parameter :: q = 1024 / storage_size(1.0_wp), run = 4 * q
      integer, parameter :: span = run * merge(4, 64, wp == real32)
      real(wp) :: sums(run), staged(run), term, first, second
      real(real64) :: totals(q)
      integer(int64) :: start, finish, whole, at, i
#ifdef LEAVES_LOGARITHM
      ! One logarithm serves a whole product. `gains` is that less 1, to keep a small loss's digits.
      real(wp) :: gains(run), odds
#define ODDS , odds
#define ADD sums(i) = sums(i) + term; gains(i) = gains(i) + odds * (1 + gains(i))

      gains = 0
#else
#define ODDS
#define ADD sums(i) = sums(i) + term
#endif
      staged = 0
      totals = 0
      do start = 0, n - 1, span
        sums = 0
        finish = min(start + span, int(n, int64))
        whole = start
#ifndef FIRST_STAGE
        if (many_registers) whole = finish - mod(finish, int(run, int64))
        do at = start, whole - 1, run
#define M int(run, int64)
#include "sum_run.inc"
        end do
#endif
        do at = whole, finish - 1, run
#define M min(finish - at, int(run, int64))
#include "sum_run.inc"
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
#undef ODDS
#undef ADD
