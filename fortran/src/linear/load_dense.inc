    !! Copies rows of one part into a tile, less `centre` and times `factor`.
    !!
    !! Here and in the products, loops over `lanes` must not be unrolled: each is to be one vector.
    type(design_type), intent(in) :: design
    type(view_type), intent(in) :: part
    integer(int64), intent(in) :: first  !! Row of the part, from 0
    integer, intent(in) :: rows
    real(real64), intent(in) :: coef(design%padded)
    real(real64), intent(inout) :: z(design%padded, rows)
    real(real64), intent(inout) :: products(lanes, rows)  !! Set only if `design%whole_rows`
    real(wp), pointer, contiguous :: x(:)

    call c_f_pointer(address_of(part, first), x, &
                     [(rows - 1) * part%row_step + design%last_column * part%column_step + 1])
    if (design%whole_rows) then
      call copy_rows(x(design%columns(1) + 1:), part%row_step, design%centre, design%factor, &
                     int(design%features, int64), design%plain)
    else
      call copy_columns(x, part%row_step, part%column_step, design%columns, design%centre, &
                        design%factor, design%runs, design%singles)
    end if

  contains

    subroutine copy_rows(x, row_step, centre, factor, features, plain)
      !! Reads memory in order, and multiplies by `coef` while it waits for more.
      real(wp), intent(in), contiguous :: x(:)
      integer(int64), value :: row_step, features
      logical, value :: plain
      real(real64), intent(in) :: centre(features), factor(features)
      real(real64), dimension(lanes) :: sums, last_centre, last_factor
      real(real64) :: entry
      integer(int64) :: whole, left, at, i, j, k

      left = mod(features, int(lanes, int64))
      whole = features - left
      ! The last vector is padded with zeros, and this centre turns one into the intercept's 1.
      last_centre = 0
      last_factor = 1
      last_centre(:left) = centre(whole + 1:)
      last_factor(:left) = factor(whole + 1:)
      if (design%intercept) last_centre(left + 1) = -1
      do i = 1, rows
        at = (i - 1) * row_step
        sums = 0
        do j = 0, whole - 1, lanes
          !GCC$ ivdep
          !GCC$ unroll 1
          do k = 1, lanes
            entry = x(at + j + k)
            if (.not. plain) entry = (entry - centre(j + k)) * factor(j + k)
            z(j + k, i) = entry
            sums(k) = sums(k) + entry * coef(j + k)
          end do
        end do
        if (design%width > whole) then
          !GCC$ ivdep
          !GCC$ unroll 1
          do k = 1, lanes
            entry = 0
            if (k <= left) entry = x(at + whole + k)
            entry = (entry - last_centre(k)) * last_factor(k)
            z(whole + k, i) = entry
            sums(k) = sums(k) + entry * coef(whole + k)
          end do
        end if
        products(:, i) = sums
      end do
    end subroutine copy_rows

    subroutine copy_columns(x, row_step, column_step, columns, centres, factors, runs, singles)
      real(wp), intent(in), contiguous :: x(:)
      integer(int64), value :: row_step, column_step
      integer(int64), intent(in), contiguous :: columns(:)
      real(real64), intent(in), contiguous :: centres(:), factors(:)
      integer, intent(in), contiguous :: runs(:), singles(:)
      real(real64) :: centre(lanes), factor(lanes)
      integer(int64) :: at, i, j, k
      integer :: run

      do run = 1, size(runs)
        j = runs(run) - 1
        centre = centres(j + 1:j + lanes)
        factor = factors(j + 1:j + lanes)
        do i = 1, rows
          at = (i - 1) * row_step + columns(j + 1) * column_step + 1
          if (column_step == 1) then
            !GCC$ ivdep
            !GCC$ unroll 1
            do k = 1, lanes
              z(j + k, i) = (x(at + k - 1) - centre(k)) * factor(k)
            end do
          else
            !GCC$ ivdep
            !GCC$ unroll 1
            do k = 1, lanes
              z(j + k, i) = (x(at + (k - 1) * column_step) - centre(k)) * factor(k)
            end do
          end if
        end do
      end do
      do k = 1, size(singles)
        j = singles(k)
        at = columns(j) * column_step + 1
        do i = 1, rows
          z(j, i) = (x(at + (i - 1) * row_step) - centres(j)) * factors(j)
        end do
      end do
      if (design%intercept) z(design%width, :) = 1
    end subroutine copy_columns
