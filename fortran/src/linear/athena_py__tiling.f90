module athena_py__tiling
  !! How a design's rows are cut into groups for threads, and those into tiles: by its shape alone.
  use, intrinsic :: iso_fortran_env, only: int64
  use athena_py__design, only: design_type, is_large, row_block
  use athena_py__row_algebra, only: max_height
  implicit none (type, external)
  private
  public :: group_count, rows_in, tile_height

  integer(int64), parameter, public :: min_group_work = 2**17
  integer(int64), parameter :: max_groups = 128

contains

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

  pure integer function tile_height(design, square)
    !! Few enough rows to stay in the fastest cache, unless a matrix or a column needs a longer run.
    type(design_type), intent(in) :: design
    logical, intent(in) :: square
    integer :: bytes, unit

    tile_height = max_height
    if (design%sparse .or. design%rows == 0) return
    ! From memory, a tile shares that cache with the rows that are on their way.
    bytes = merge(12288, 24576, is_large(design%parts(1)) .and. design%padded > 24)
    tile_height = bytes / (design%padded * int(design%parts(1)%bytes))
    unit = merge(16, row_block, tile_height > 64)
    tile_height = max(row_block, tile_height - mod(tile_height, unit))
    if (design%parts(1)%column_step > 1) then
      tile_height = max(tile_height, 16 * max(4, 2048 / design%padded))
    end if
    if (square) tile_height = max(tile_height, merge(128, 64, design%padded > 96))
    tile_height = min(tile_height, max_height)
  end function tile_height

end module athena_py__tiling
