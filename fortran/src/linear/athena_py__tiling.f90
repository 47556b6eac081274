module athena_py__tiling
  !! How a design's rows are cut into groups for threads, and those into tiles: by its shape alone.
  use, intrinsic :: iso_fortran_env, only: int64
  use athena_py__design, only: design_type, row_block
  use athena_py__gram, only: gram_height
  use athena_py__output_products, only: by_blocks
  use athena_py__row_algebra, only: is_wide, max_height
  use athena_py__vectors, only: vector_bits
  implicit none (type, external)
  private
  public :: entry_cost, group_count, rows_in, next_rows, tile_height

  integer(int64), parameter, public :: min_group_work = 2**17
  integer(int64), parameter :: max_groups = 128
  !> Processors with the widest vectors also have the largest level 2 caches, of 1 MB or more.
  integer, parameter :: tile_entries = merge(2**16, 2**14, vector_bits == 512)

contains

  pure integer function entry_cost(design)
    !! In dense entries, by which work is counted.
    type(design_type), intent(in) :: design

    entry_cost = merge(4, 1, design%sparse)
  end function entry_cost

  pure integer(int64) function group_count(design, wanted)
    !! A power of two, which the usual numbers of threads divide.
    type(design_type), intent(in) :: design
    integer(int64), intent(in) :: wanted

    group_count = 1
    do while (2 * group_count <= min(wanted, max_groups, design%rows / 32))
      group_count = 2 * group_count
    end do
  end function group_count

  pure integer(int64) function rows_in(design, first_groups, groups)
    !! Whole blocks of rows, until the last group.
    type(design_type), intent(in) :: design
    integer(int64), intent(in) :: first_groups, groups

    rows_in = design%rows
    if (first_groups == groups) return
    rows_in = first_groups * (design%rows / row_block) / groups * row_block
  end function rows_in

  pure integer function next_rows(height, left)
    !! A tile that is not whole blocks must be copied, so the odd rows get one of their own.
    integer, intent(in) :: height
    integer(int64), intent(in) :: left

    next_rows = int(min(int(height, int64), left))
    if (next_rows > 16 * row_block) next_rows = next_rows - mod(next_rows, row_block)
  end function next_rows

  pure integer function tile_height(design, outputs, square)
    !! Enough rows that memory is read in long runs, and few enough to stay in the level 2 cache.
    type(design_type), intent(in) :: design
    integer, intent(in) :: outputs
    logical, intent(in) :: square  !! Their outer products are wanted, from the level 1 cache

    tile_height = max(64, max_height / outputs)
    if (design%sparse) then
      tile_height = int(min(int(tile_height, int64), &
                            row_block + tile_entries * design%rows / (design%entries + 1)))
    else if (design%rows > 0) then
      if (square) then
        tile_height = min(tile_height, &
                          gram_height / merge(2, 1, design%padded > 16 .and. .not. is_wide(design)))
      else if (by_blocks(design, outputs)) then
        tile_height = min(tile_height, max(16, max(tile_entries, 2**15) / design%padded))
      else if (design%parts(1)%column_step > 1) then
        ! Each column is a run of its own, and its length matters more than the cache does.
        tile_height = min(tile_height, max(64, 2**19 / design%padded))
      else
        tile_height = min(tile_height, max(row_block, tile_entries / design%padded))
      end if
    end if
    tile_height = tile_height - mod(tile_height, merge(16, row_block, tile_height > 64))
    tile_height = int(min(int(tile_height, int64), (design%rows / row_block + 1) * row_block))
  end function tile_height

end module athena_py__tiling
