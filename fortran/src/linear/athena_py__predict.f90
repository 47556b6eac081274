module athena_py__predict
  !! A design times coefficients.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__design, only: design_type, load_tile, make_tile, tile_type
  use athena_py__row_algebra, only: max_height, multiply
  use athena_py__tiling, only: entry_cost, group_count, min_group_work, next_rows, rows_in, &
    tile_height
  implicit none (type, external)
  private
  public :: predict

contains

  subroutine predict(design, coef, predictor)
    type(design_type), intent(in) :: design
    real(real64), intent(in) :: coef(:, :)  !! (width, outputs)
    real(real64), intent(out) :: predictor(size(coef, 2), design%rows)
    real(real64), allocatable :: padded_coef(:, :)
    integer(int64) :: groups, group

    allocate(padded_coef(design%padded, size(coef, 2)), source=0.0_real64)
    padded_coef(:design%width, :) = coef
    groups = design%entries * size(coef, 2) * entry_cost(design) / min_group_work
    if (.not. design%sparse) groups = groups / 4  ! A dense product is far lighter than a pass
    groups = group_count(design, groups)
    if (groups == 1) then
      call predict_rows(0_int64, design%rows)
    else
      !$omp parallel do schedule(static)
      do group = 1, groups
        call predict_rows(rows_in(design, group - 1, groups), rows_in(design, group, groups))
      end do
    end if

  contains

    subroutine predict_rows(start, finish)
      integer(int64), intent(in) :: start, finish
      type(tile_type), target :: tile
      real(real64) :: column(max_height)
      integer(int64) :: first
      integer :: height, m, k

      height = tile_height(design, 1, .false.)
      call make_tile(design, height, tile)
      first = start
      do while (first < finish)
        m = next_rows(height, finish - first)
        call load_tile(design, first, m, .true., tile)
        do k = 1, size(padded_coef, 2)
          call multiply(design, tile, padded_coef(:, k), column)
          predictor(k, first + 1:first + m) = column(:m)
        end do
        first = first + m
      end do
    end subroutine predict_rows

  end subroutine predict

end module athena_py__predict
