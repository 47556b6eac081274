program huber
  !! gfortran huber.f90 $(pkg-config --cflags --libs athena_py)
  use athena_py__loss, only: huber_loss_type
  implicit none (type, external)
  type(huber_loss_type) :: loss
  real, dimension(2, 3) :: predicted, expected, gradient  ! (elements, samples)
  real :: value

  predicted = reshape([0.2, 1.0, 2.0, 3.5, 4.0, 9.0], [2, 3])
  expected = reshape([0.0, 1.0, 2.4, 3.0, 5.0, 5.0], [2, 3])

  loss = huber_loss_type()
  loss%gamma = 0.5  ! Lower is less sensitive to outliers
  print "(f7.4)", loss%compute(predicted, expected)

  call loss%compute_with_gradient(predicted, expected, value, gradient)
  print "(6f8.4)", gradient
end program huber
