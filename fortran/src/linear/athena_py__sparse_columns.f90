module athena_py__sparse_columns
  !! Copies some columns of a sparse design. No loop branches on whether an entry is wanted, since
  !! a processor cannot guess that.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  use athena_py__design, only: design_type, load_sparse, make_tile, tile_type
  use athena_py__tiling, only: group_count, min_group_work, rows_in, tile_height
  implicit none (type, external)
  private
  public :: copy_columns

contains

  subroutine copy_columns(design, places, starts, columns, values)
    !! With no room for values, it only counts each row's entries, in starts(1:).
    type(design_type), intent(in) :: design
    integer(int32), intent(in) :: places(0:design%features - 1)  !! In the copy, from 0; or -1
    integer(int64), intent(inout) :: starts(0:design%rows)
    integer(int32), intent(out), contiguous :: columns(:)
    real(real64), intent(out), contiguous :: values(:)
    integer(int64) :: groups, group

    groups = group_count(design, design%entries / min_group_work)
    !$omp parallel do schedule(dynamic) if (groups > 1)
    do group = 1, groups
      call copy_rows(rows_in(design, group - 1, groups), rows_in(design, group, groups))
    end do

  contains

    subroutine copy_rows(start, finish)
      integer(int64), intent(in) :: start, finish
      type(tile_type), target :: tile
      integer(int64) :: first, at
      integer :: height

      height = tile_height(design, 1, .false.)
      call make_tile(design, height, tile)
      do first = start, finish - 1, height
        tile%rows = int(min(int(height, int64), finish - first))
        call load_sparse(design, first, tile)
        if (size(values, kind=int64) == 0) then
          call count_wanted(tile, starts(first + 1:first + tile%rows))
        else
          at = starts(first)
          call fill(tile%columns, tile%values, columns(at + 1:starts(first + tile%rows)), &
                    values(at + 1:))
        end if
      end do
    end subroutine copy_rows

    subroutine count_wanted(tile, counts)
      type(tile_type), intent(in) :: tile
      integer(int64), intent(out) :: counts(tile%rows)
      integer(int64) :: wanted, k
      integer :: i

      do i = 1, tile%rows
        wanted = 0
        do k = tile%starts(i) + 1, tile%starts(i + 1)
          wanted = wanted + merge(1, 0, places(tile%columns(k)) >= 0)
        end do
        counts(i) = wanted
      end do
    end subroutine count_wanted

    subroutine fill(given_columns, given_values, new_columns, new_values)
      !! An unwanted entry is written too, and then overwritten by the next.
      integer(int32), intent(in), contiguous :: given_columns(:)
      real(real64), intent(in), contiguous :: given_values(:)
      integer(int32), intent(out), contiguous :: new_columns(:)
      real(real64), intent(inout), contiguous :: new_values(:)
      integer(int64) :: at, k

      at = 1
      do k = 1, size(given_columns, kind=int64)
        if (at > size(new_columns, kind=int64)) exit
        new_columns(at) = places(given_columns(k))
        new_values(at) = given_values(k)
        at = at + merge(1, 0, new_columns(at) >= 0)
      end do
    end subroutine fill

  end subroutine copy_columns

end module athena_py__sparse_columns
