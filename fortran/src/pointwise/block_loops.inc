    ! One loop for each set of outputs, so that the compiler drops the work that is not wanted.
#ifdef FIRST_STAGE
    do i = 1, merge(n, 0, STAGED_IF)
      value(i) = first_stage(predicted(i), expected(i), EASY)
    end do
#endif
    if (present(curvature)) then
      do i = 1, n
        call formula(predicted(i), expected(i), value(i), EASY, value(i), first, second)
        slope(i) = scale * first
        curvature(i) = scale * merge(second, first, first == first)
      end do
    else if (present(slope)) then
      do i = 1, n
        call formula(predicted(i), expected(i), value(i), EASY, value(i), first, second)
        slope(i) = scale * first
      end do
    else
      do i = 1, n
        call formula(predicted(i), expected(i), value(i), EASY, value(i), first, second)
      end do
    end if
