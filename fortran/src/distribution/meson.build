sources += files(
  'athena_py__energy_loss.f90',
  'athena_py__likelihood_losses.f90',
  'athena_py__matching_losses.f90',
)
templates += [[files('athena_py__divergence.F90'), files('../pointwise/numerics.inc')]]
