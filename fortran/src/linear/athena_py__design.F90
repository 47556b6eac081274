module athena_py__design
  !! A design matrix, read in place a tile of rows at a time, whatever its layout and precision.
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: int8, int32, int64, real32, real64
  use athena_py__vectors, only: vector_bits
  implicit none (type, external)
  private
  public :: view_type, design_type, tile_type, describe, make_tile, load_tile, load_column
  public :: load_sparse, misalignment, touch_rows

  integer, parameter, public :: lanes = vector_bits / 64
  integer, parameter, public :: column_block = 8  !! A tile's width is a multiple of this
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
    integer, allocatable :: runs(:)  !! Features that start `lanes` adjacent columns
    integer, allocatable :: singles(:)  !! Features in no run
  end type design_type

  type :: tile_type
    integer :: rows = 0
    real(real64), pointer, contiguous :: z(:, :) => null()  !! Dense rows, as (padded, rows)
    integer :: cleared = 0  !! Rows of z whose padding is zero
    type(view_type) :: borrowed = view_type(0, 0, 0, 0, 0)
      !! Unless absent, the rows where they lie, instead of z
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
    design%padded = column_block * ((design%width - 1) / column_block + 1)
    if (design%sparse) then
      design%rows = design%parts(3)%rows - 1
      call load_starts(design%parts(3), design%rows, ends)
      design%entries = ends(1) + design%rows
      return
    end if
    ! Rows that are a multiple of 512 bytes apart would share a few cache sets.
    if (mod(design%padded, 64) == 0) design%padded = design%padded + column_block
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
  end subroutine describe

  subroutine make_tile(design, height, tile)
    type(design_type), intent(in) :: design
    integer, intent(in) :: height
    type(tile_type), intent(out), target :: tile
    integer :: skip

    if (design%sparse) then
      allocate(tile%starts(height + 1), tile%value_store(0), tile%column_store(0))
    else
      allocate(tile%value_store(design%padded * height + 8))
      skip = misalignment(tile%value_store)
      tile%z(1:design%padded, 1:height) => tile%value_store(skip + 1:)
    end if
  end subroutine make_tile

  integer function misalignment(store)
    !! Entries before the first that starts a cache line.
    use, intrinsic :: iso_c_binding, only: c_loc
    real(real64), intent(in), target :: store(1)

    misalignment = int(modulo(-transfer(c_loc(store), 0_int64), 64_int64) / 8)
  end function misalignment

  subroutine load_tile(design, first, rows, may_borrow, tile)
    !! A tile must be given its rows in rising order.
    type(design_type), intent(in) :: design
    integer(int64), intent(in) :: first  !! From 0
    integer, intent(in) :: rows
    logical, intent(in) :: may_borrow  !! Nobody will write to the rows, or square them
    type(tile_type), intent(inout), target :: tile
    integer(int64) :: row
    integer :: done, m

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
        if (may_borrow .and. m == rows .and. (design%by_columns .or. design%adjacent .and. &
            mod(rows, row_block) == 0 .and. 8 * design%features * part%bytes >= vector_bits)) then
          tile%borrowed = part
          tile%borrowed%address = transfer(address_of(part, row), row)
          if (design%by_columns) return
          tile%borrowed%address = tile%borrowed%address + part%bytes * design%columns(1)
          return
        end if
        if (tile%cleared < done + m) tile%z(:, tile%cleared + 1:done + m) = 0
        tile%cleared = max(tile%cleared, done + m)
        if (part%bytes == 4) call load_dense32(design, part, row, m, tile%z(:, done + 1:))
        if (part%bytes == 8) call load_dense64(design, part, row, m, tile%z(:, done + 1:))
        done = done + m
      end associate
    end do
    tile%z(:, rows + 1:rows + modulo(-rows, row_block)) = 0
  end subroutine load_tile

  subroutine load_dense32(design, part, first, rows, z)
    use, intrinsic :: iso_fortran_env, only: wp => real32
#include "load_dense.inc"
  end subroutine load_dense32

  subroutine load_dense64(design, part, first, rows, z)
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
