subroutine average_pairs(distance, profile, rate, points, items, starts, means, log_scale, &
                         width, n, m, groups)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__pairwise, only: pair_function_type, pairwise_means
  implicit none (type, external)
  integer, intent(in) :: distance, profile
  integer(int64), intent(in) :: width, n, m, groups, starts(groups + 1)
  real(real64), intent(in) :: rate, points(width, n), items(width, m)
  real(real64), intent(out) :: means(n, groups), log_scale(n)

  call pairwise_means(pair_function_type(distance, profile, rate), points, items, starts, means, &
                      log_scale)
end subroutine average_pairs

subroutine average_bags(features, members, starts, means, width, n, total, bags)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__bags, only: bag_means
  implicit none (type, external)
  integer(int64), intent(in) :: width, n, total, bags, members(total), starts(bags + 1)
  real(real64), intent(in) :: features(width, n)
  real(real64), intent(out) :: means(width, bags)

  call bag_means(features, members, starts, means)
end subroutine average_bags

subroutine locate_cells(values, low, scale, edges, guesses, cells, width, n, n_edges, n_guesses)
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  use athena_py__bags, only: find_cells
  implicit none (type, external)
  integer(int64), intent(in) :: width, n, n_edges, n_guesses
  real(real64), intent(in) :: values(width, n), low(width), scale(width), edges(n_edges)
  integer(int32), intent(in) :: guesses(n_guesses)
  integer(int32), intent(out) :: cells(width, n)

  call find_cells(values, low, scale, edges, guesses, cells)
end subroutine locate_cells

subroutine count_bags(cells, members, starts, bounds, shares, width, n, total, bags, bins)
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  use athena_py__bags, only: bag_histograms
  implicit none (type, external)
  integer(int64), intent(in) :: width, n, total, bags, bins, members(total), starts(bags + 1)
  integer(int32), intent(in) :: cells(width, n), bounds(2, bins)
  real(real64), intent(out) :: shares(bins, width, bags)

  call bag_histograms(cells, members, starts, bounds, shares)
end subroutine count_bags

subroutine draw_bags(members, starts, seeds, drawn, bags, draws)
  use, intrinsic :: iso_fortran_env, only: int64
  use athena_py__bags, only: draw_members, lanes
  implicit none (type, external)
  integer(int64), intent(in) :: bags, draws, starts(bags + 1), seeds(lanes, bags)
  integer(int64), intent(in) :: members(starts(bags + 1))
  integer(int64), intent(out) :: drawn(draws * starts(bags + 1))

  call draw_members(members, starts, seeds, draws, drawn)
end subroutine draw_bags

subroutine find_improper(posteriors, tolerance, classes, n, first)
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__bags, only: first_improper
  implicit none (type, external)
  integer(int64), intent(in) :: classes, n
  real(real64), intent(in) :: posteriors(classes, n), tolerance
  integer(int64), intent(out) :: first

  first = first_improper(posteriors, tolerance)
end subroutine find_improper

subroutine find_largest(posteriors, classes, n, largest)
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  use athena_py__bags, only: first_largest
  implicit none (type, external)
  integer(int64), intent(in) :: classes, n
  real(real64), intent(in) :: posteriors(classes, n)
  integer(int32), intent(out) :: largest(n)

  call first_largest(posteriors, largest)
end subroutine find_largest
