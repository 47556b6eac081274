module athena_py__design
  !! A design matrix, read in place a tile of rows at a time, whatever its layout and precision.
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: int8, int32, int64, real32, real64
  use athena_py__fetcher, only: aim, catch_up, fetcher_type
  use athena_py__prefetch, only: prefetch_beyond
  implicit none (type, external)
  private
  public :: view_type, design_type, tile_type, describe, make_tile, load_tile, load_column, is_large
  public :: load_sparse, touch_rows

  integer, parameter, public :: lanes = 8  !! A tile's width is a multiple of this
  integer, parameter, public :: row_block = 4  !! And its height of this

  type :: view_type
    !! Somebody else's array. Steps count entries, and are not negative.
    sequence
    integer(int64) :: address, rows, row_step, column_step
    integer(int64) :: bytes  !! In an entry: 4 or 8, or 0 if the array is absent
  end type view_type

  type :: design_type
    !! Dense `parts` are stacked by rows. Sparse ones are the values, columns and row starts of a
    !! CSR matrix with sorted columns, whose stored values alone are centred.
    type(view_type), pointer, contiguous :: parts(:) => null()
    integer(int64), pointer, contiguous :: columns(:) => null()  !! Of each feature, from 0
    real(real64), pointer, contiguous :: centre(:) => null(), factor(:) => null()
    logical :: sparse = .false.
    logical :: intercept = .false.  !! A column of ones follows the features
    logical :: plain = .false.  !! Every centre is 0 and every factor 1
    integer :: features = 0, width = 0, padded = 0
    integer(int64) :: rows = 0, entries = 0, last_column = 0
    logical :: by_columns = .false.  !! Each column is together in memory
    logical :: adjacent = .false.  !! Each row's features are together in memory
    logical :: whole_rows = .false.  !! And they are many
    integer, allocatable :: runs(:)  !! Features that start `lanes` adjacent columns
    integer, allocatable :: singles(:)  !! Features in no run
  end type design_type

  type :: tile_type
    integer :: rows = 0
    real(real64), pointer, contiguous :: z(:, :) => null()  !! Dense rows, as (padded, rows)
    real(real64), pointer, contiguous :: products(:, :) => null()
      !! Of whole rows with the coefficients that they were loaded with, summed in each lane
    type(view_type) :: borrowed = view_type(0, 0, 0, 0, 0)
      !! Unless absent, the rows where they lie, instead of z
    type(fetcher_type) :: ahead
    integer :: passes = 1  !! Over each tile, by those who use it
    integer(int64) :: finish = huge(1_int64)  !! They will not go on past this row
    integer(int64), allocatable :: starts(:)  !! Sparse row i is starts(i) + 1 to starts(i + 1)
    real(real64), pointer, contiguous :: values(:) => null()
    integer(int32), pointer, contiguous :: columns(:) => null()  !! From 0
    real(real64), allocatable :: value_store(:)
    integer(int32), allocatable :: column_store(:)
    integer :: part = 1  !! Where the last dense row came from, and the rows before that part
    integer(int64) :: rows_before = 0
  end type tile_type

contains

  subroutine describe(design)
    !! Fills in all that follows from the parts, columns and flags.
    type(design_type), intent(inout) :: design
    integer, allocatable :: runs(:), singles(:)
    integer(int64) :: ends(1)
    integer :: first, last, j, run_count, single_count

    design%width = design%features + merge(1, 0, design%intercept)
    design%padded = lanes * ((design%width - 1) / lanes + 1)
    if (design%sparse) then
      design%rows = design%parts(3)%rows - 1
      call load_starts(design%parts(3), design%rows, ends)
      design%entries = ends(1) + design%rows
      return
    end if
    ! Rows that are a multiple of 512 bytes apart would share a few cache sets.
    if (mod(design%padded, 64) == 0) design%padded = design%padded + lanes
    design%rows = sum(design%parts%rows)
    design%entries = design%rows * design%padded
    design%last_column = max(0_int64, maxval(design%columns))
    allocate(runs(design%features), singles(design%features))
    run_count = 0
    single_count = 0
    first = 1
    do last = 1, design%features
      if (last < design%features) then
        if (design%columns(last + 1) == design%columns(last) + 1) cycle
      end if
      if (last - first + 1 >= lanes) then
        do j = first, last, lanes
          run_count = run_count + 1
          runs(run_count) = min(j, last - lanes + 1)  ! The last one overlaps its neighbour
        end do
      else
        do j = first, last
          single_count = single_count + 1
          singles(single_count) = j
        end do
      end if
      first = last + 1
    end do
    design%runs = runs(:run_count)
    design%singles = singles(:single_count)
    design%adjacent = design%features > 0 .and. all(design%parts%column_step == 1) &
                      .and. all(design%columns(2:) == design%columns(:design%features - 1) + 1)
    design%by_columns = design%features > 0 .and. all(design%parts%row_step == 1)
    design%whole_rows = design%adjacent .and. design%features >= 3 * lanes
  end subroutine describe

  subroutine make_tile(design, height, passes, tile)
    type(design_type), intent(in) :: design
    integer, intent(in) :: height, passes
    type(tile_type), intent(out), target :: tile
    integer :: skip

    tile%passes = passes
    if (design%sparse) then
      allocate(tile%starts(height + 1), tile%value_store(0), tile%column_store(0))
    else
      allocate(tile%value_store((design%padded + lanes) * height + lanes), source=0.0_real64)
      skip = misalignment(tile%value_store)
      tile%z(1:design%padded, 1:height) => tile%value_store(skip + 1:)
      tile%products(1:lanes, 1:height) => tile%value_store(skip + size(tile%z) + 1:)
    end if
  end subroutine make_tile

  integer function misalignment(store)
    !! Entries before the first that starts a cache line.
    use, intrinsic :: iso_c_binding, only: c_loc
    real(real64), intent(in), target :: store(lanes)

    misalignment = int(modulo(-transfer(c_loc(store), 0_int64), 64_int64) / 8)
  end function misalignment

  subroutine load_tile(design, first, rows, coef, may_borrow, tile)
    !! A tile must be given its rows in rising order.
    type(design_type), intent(in) :: design
    integer(int64), intent(in) :: first  !! From 0
    integer, intent(in) :: rows
    real(real64), intent(in) :: coef(design%padded)
    logical, intent(in) :: may_borrow  !! Nobody will write to the rows, or square them
    type(tile_type), intent(inout), target :: tile
    integer(int64) :: row
    integer :: done, m
    logical :: borrow

    tile%rows = rows
    if (design%sparse) then
      call load_sparse(design, first, tile)
      return
    end if
    done = 0
    tile%borrowed%bytes = 0
    do while (done < rows)
      associate (part => design%parts(tile%part))
        row = first + done - tile%rows_before
        if (row >= part%rows) then
          tile%rows_before = tile%rows_before + part%rows
          tile%part = tile%part + 1
          cycle
        end if
        m = int(min(int(rows - done, int64), part%rows - row))
        borrow = may_borrow .and. m == rows .and. (design%by_columns .or. design%adjacent &
                 .and. design%plain .and. mod(rows, row_block) == 0 &
                 .and. design%features * part%bytes >= 64)
        if (done == 0) call aim_ahead(design, part, row, .not. borrow, tile)
        if (borrow) then
          tile%borrowed = part
          tile%borrowed%address = transfer(address_of(part, row), row)
          if (design%by_columns) return
          tile%borrowed%address = tile%borrowed%address + part%bytes * design%columns(1)
          return
        end if
        m = int(min(int(m, int64), 1 + 2 * tile%ahead%patience / design%padded))
        tile%ahead%done = m * int(design%padded, int64)
        call catch_up(tile%ahead)
        if (part%bytes == 4) then
          call load_dense32(design, part, row, m, coef, tile%z(:, done + 1:), &
                            tile%products(:, done + 1:))
        else
          call load_dense64(design, part, row, m, coef, tile%z(:, done + 1:), &
                            tile%products(:, done + 1:))
        end if
        done = done + m
      end associate
    end do
    tile%z(:, rows + 1:rows + modulo(-rows, row_block)) = 0
  end subroutine load_tile

  pure logical function is_large(view)
    !! Too large to be waiting in a core's own caches.
    type(view_type), intent(in) :: view

    is_large = view%rows * view%row_step * view%bytes >= 2**21
  end function is_large

  subroutine aim_ahead(design, part, row, copied, tile)
    type(design_type), intent(in) :: design
    type(view_type), intent(in) :: part
    integer(int64), intent(in) :: row
    logical, intent(in) :: copied
    type(tile_type), intent(inout) :: tile
    integer(int64) :: last

    last = min(part%rows, tile%finish - tile%rows_before) - 1
    ! The processor's own prefetcher does better on very long rows.
    if (part%column_step == 1 .and. is_large(part) &
        .and. part%row_step <= min(2 * design%padded, 6144 / int(part%bytes))) then
      call aim(tile%ahead, transfer(address_of(part, row), row), &
               tile%rows * part%row_step * part%bytes, &
               transfer(address_of(part, last), row), &
               tile%rows * int(merge(design%padded, design%features, copied), int64), tile%passes)
    else
      tile%ahead = fetcher_type()
    end if
  end subroutine aim_ahead

  subroutine load_dense32(design, part, first, rows, coef, z, products)
    use, intrinsic :: iso_fortran_env, only: wp => real32
#include "load_dense.inc"
  end subroutine load_dense32

  subroutine load_dense64(design, part, first, rows, coef, z, products)
    use, intrinsic :: iso_fortran_env, only: wp => real64
#include "load_dense.inc"
  end subroutine load_dense64

  subroutine load_sparse(design, first, tile)
    !! Points at the matrix itself where no conversion is needed.
    type(design_type), intent(in) :: design
    integer(int64), intent(in) :: first
    type(tile_type), intent(inout), target :: tile
    integer(int64), pointer, contiguous :: long_columns(:)
    integer(int64) :: start, n, k

    call load_starts(design%parts(3), first, tile%starts(:tile%rows + 1))
    start = tile%starts(1)
    tile%starts(:tile%rows + 1) = tile%starts(:tile%rows + 1) - start
    n = tile%starts(tile%rows + 1)
    if (n > size(tile%value_store, kind=int64)) then
      deallocate(tile%value_store, tile%column_store)
      allocate(tile%value_store(2 * n), tile%column_store(2 * n))
    end if
    if (design%parts(2)%bytes == 4) then
      call c_f_pointer(address_of(design%parts(2), start), tile%columns, [n])
    else
      call c_f_pointer(address_of(design%parts(2), start), long_columns, [n])
      tile%column_store(:n) = int(long_columns, int32)
      tile%columns => tile%column_store(:n)
    end if
    if (design%parts(1)%bytes == 8 .and. design%plain) then
      call c_f_pointer(address_of(design%parts(1), start), tile%values, [n])
      return
    end if
    call load_column(design%parts(1), start, 0, tile%value_store(:n))
    tile%values => tile%value_store(:n)
    if (design%plain) return
    do k = 1, n
      associate (j => tile%columns(k) + 1)
        tile%value_store(k) = (tile%value_store(k) - design%centre(j)) * design%factor(j)
      end associate
    end do
  end subroutine load_sparse

  subroutine touch_rows(design, rows)
    !! Brings scattered sparse rows into the cache, all at once.
    type(design_type), intent(in) :: design
    integer(int64), intent(in) :: rows(:)  !! From 1
    integer(int64) :: ends(2, size(rows)), at
    integer(int8), pointer, contiguous :: bytes(:)
    integer(int8), volatile :: sink
    integer(int8) :: seen
    integer :: i, part

    do i = 1, size(rows)
      call load_starts(design%parts(3), rows(i) - 1, ends(:, i))
    end do
    seen = 0
    do part = 1, 2
      associate (view => design%parts(part))
        call c_f_pointer(address_of(view, 0_int64), bytes, [view%rows * view%bytes])
        do i = 1, size(rows)
          do at = ends(1, i) * view%bytes + 1, ends(2, i) * view%bytes, 64
            seen = ior(seen, bytes(at))
          end do
        end do
      end associate
    end do
    sink = seen
  end subroutine touch_rows

  subroutine load_starts(view, first, starts)
    type(view_type), intent(in) :: view
    integer(int64), intent(in) :: first
    integer(int64), intent(out) :: starts(:)
    integer(int32), pointer, contiguous :: short(:)
    integer(int64), pointer, contiguous :: long(:)

    if (view%bytes == 4) then
      call c_f_pointer(address_of(view, first), short, shape(starts))
      starts = short
    else
      call c_f_pointer(address_of(view, first), long, shape(starts))
      starts = long
    end if
  end subroutine load_starts

  subroutine load_column(view, first, column, values)
    !! Part of one column of real numbers; `first` and `column` count from 0.
    type(view_type), intent(in) :: view
    integer(int64), intent(in) :: first
    integer, intent(in) :: column
    real(real64), intent(out), contiguous :: values(:)
    real(real32), pointer, contiguous :: short(:)
    real(real64), pointer, contiguous :: long(:)
    integer(int64) :: at, step, last, i

    at = column * view%column_step + 1
    step = view%row_step
    last = size(values, kind=int64) - 1
    if (step == 1 .and. view%rows > 2**15) then
      associate (start => view%address + (first + at - 1) * view%bytes)
        call prefetch_beyond(start, start + last * view%bytes + 1)
      end associate
    end if
    if (view%bytes == 8 .and. step == 1) then
      call c_f_pointer(address_of(view, first), long, [at + last])
      call copy(last + 1, long(at:), values)
    else if (view%bytes == 4) then
      call c_f_pointer(address_of(view, first), short, [at + last * step])
      do i = 0, last
        values(i + 1) = short(at + i * step)
      end do
    else
      call c_f_pointer(address_of(view, first), long, [at + last * step])
      do i = 0, last
        values(i + 1) = long(at + i * step)
      end do
    end if
  end subroutine load_column

  pure subroutine copy(n, source, destination)
    !! An assignment from a pointer would go through a temporary.
    integer(int64), intent(in) :: n
    real(real64), intent(in) :: source(n)
    real(real64), intent(out) :: destination(n)

    destination = source
  end subroutine copy

  type(c_ptr) function address_of(view, row)
    type(view_type), intent(in) :: view
    integer(int64), intent(in) :: row

    address_of = transfer(view%address + row * view%row_step * view%bytes, c_null_ptr)
  end function address_of

end module athena_py__design
