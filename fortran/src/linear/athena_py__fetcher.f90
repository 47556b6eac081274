module athena_py__fetcher
  !! Asks memory for the rows ahead, a little at a time, all the while that a tile is worked on.
  !! Asked for in bursts, they would leave memory idle in between.
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use athena_py__prefetch, only: prefetch_beyond
  implicit none (type, external)
  private
  public :: aim, catch_up

  integer, parameter :: burst = 512  !! Bytes asked for at a time
  integer(int64), parameter :: slack = 6144  !! Well within the reach of `prefetch_beyond`

  type, public :: fetcher_type
    integer(int64) :: done = 0  !! Entries gone through since `catch_up`
    integer(int64) :: patience = 2_int64**40  !! The most before it should be called
    real(real64) :: rate = 0  !! Bytes to ask for with each entry
    integer(int64) :: fetched = 0, limit = 0  !! Addresses
  end type fetcher_type

contains

  subroutine aim(ahead, start, bytes, limit, entries, passes)
    !! For a tile of so many bytes, whose entries are gone through `passes` times.
    type(fetcher_type), intent(inout) :: ahead
    integer(int64), intent(in) :: start, bytes, limit, entries
    integer, intent(in) :: passes
    integer(int64) :: lead

    ! The first pass reads faster than this asks, and must not overtake it.
    lead = min(start + bytes - min(bytes / passes, slack), limit)
    if (ahead%fetched < start .or. ahead%fetched > start + 2 * bytes) ahead%fetched = start
    call prefetch_beyond(ahead%fetched, lead)
    ahead%rate = real(bytes, real64) / real(entries * passes, real64)
    ahead = fetcher_type(0, int(burst / ahead%rate, int64), ahead%rate, max(lead, ahead%fetched), &
                         min(lead + bytes, limit))
  end subroutine aim

  subroutine catch_up(ahead)
    type(fetcher_type), intent(inout) :: ahead
    integer(int64) :: first

    first = ahead%fetched
    ahead%fetched = min(first + int(ahead%rate * ahead%done, int64), max(first, ahead%limit))
    ahead%done = 0
    call prefetch_beyond(first, ahead%fetched)
  end subroutine catch_up

end module athena_py__fetcher
