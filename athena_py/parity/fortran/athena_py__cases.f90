module athena_py__cases
  !! Runs a loss on the cases from athena_py.parity.export_cases, and writes the results for
  !! check_results. It is standard Fortran 2008 and needs no library:
  !!
  !!     call run_cases32(candidate, "cases.txt", "results.txt")   ! or run_cases64
  use, intrinsic :: iso_fortran_env, only: real32, real64
  ! allow(implicit-external-procedures)
  implicit none
  private
  public :: run_cases32, run_cases64

  integer, parameter :: version = 1

  abstract interface
    ! allow(implicit-external-procedures)
    subroutine loss32(elements, samples, predicted, expected, value, gradient)
      import :: real32
      implicit none
      integer, intent(in) :: elements, samples
      real(real32), intent(in) :: predicted(elements, samples), expected(elements, samples)
      real(real32), intent(out) :: value, gradient(elements, samples)
    end subroutine loss32

    ! allow(implicit-external-procedures)
    subroutine loss64(elements, samples, predicted, expected, value, gradient)
      import :: real64
      implicit none
      integer, intent(in) :: elements, samples
      real(real64), intent(in) :: predicted(elements, samples), expected(elements, samples)
      real(real64), intent(out) :: value, gradient(elements, samples)
    end subroutine loss64
  end interface

contains

  subroutine run_cases32(candidate, cases_file, results_file)
    !! Runs the float32 cases.
    procedure(loss32) :: candidate
    character(len=*), intent(in) :: cases_file, results_file

    call run(cases_file, results_file, narrow=candidate)
  end subroutine run_cases32

  subroutine run_cases64(candidate, cases_file, results_file)
    !! Runs every case.
    procedure(loss64) :: candidate
    character(len=*), intent(in) :: cases_file, results_file

    call run(cases_file, results_file, wide=candidate)
  end subroutine run_cases64

  subroutine run(cases_file, results_file, narrow, wide)
    character(len=*), intent(in) :: cases_file, results_file
    procedure(loss32), optional :: narrow
    procedure(loss64), optional :: wide
    ! Marks an output that the candidate leaves unset.
    character(len=3) :: unset
    character(len=32) :: word
    real(real64), allocatable :: predicted(:, :), expected(:, :), outputs(:)
    real(real32), allocatable :: outputs32(:)
    integer :: cases, results, file_version, identity, total, answers, number
    integer :: bits, elements, samples

    unset = "NaN"
    open(newunit=cases, file=cases_file, status="old", action="read")
    read(cases, *) word, file_version
    if (word /= "athena_py-cases" .or. file_version /= version) then
      error stop "athena_py__cases: this is not a file of cases in format version 1"
    end if
    rewind(cases)
    read(cases, *) word, file_version, identity, total, answers
    open(newunit=results, file=results_file, status="replace", action="write")
    write(results, "(a, 3(1x, i0))") "athena_py-results", version, identity, &
      merge(32, 64, present(narrow))

    do number = 1, total
      ! Whatever happens to this case, the results before it are kept.
      flush(results)
      read(cases, *) word, bits, elements, samples
      if (allocated(outputs)) deallocate(predicted, expected, outputs)
      allocate(predicted(elements, samples), expected(elements, samples))
      allocate(outputs(1 + elements * samples))  ! The value, then the gradient
      read(cases, *) predicted, expected
      if (answers == 1) read(cases, *) outputs
      read(unset, *) outputs(1)
      outputs(2:) = outputs(1)
      if (present(wide)) then
        call wide(elements, samples, predicted, expected, outputs(1), outputs(2:))
      else if (bits == 32) then
        outputs32 = real(outputs, real32)
        call narrow(elements, samples, real(predicted, real32), real(expected, real32), &
                    outputs32(1), outputs32(2:))
        outputs = outputs32
      else
        cycle
      end if
      write(results, "(i0)") number
      write(results, "(es25.16e3)") outputs
      write(results, "(a)") "end"
    end do
    close(cases)
    close(results)
  end subroutine run

end module athena_py__cases
