sources += files(
  'athena_py__formula.f90',
  'athena_py__pace.f90',
  'athena_py__status.f90',
  'athena_py__sums.f90',
  'athena_py__task.f90',
  'athena_py__vectors.f90',
)
templates += [
  [files('athena_py__base_loss.F90'), files('compute.inc')],
  [files('athena_py__sweep32.F90'), files('sweep.inc', 'plain.inc', 'tiles.inc')],
  [files('athena_py__sweep64.F90'), files('sweep.inc', 'plain.inc', 'tiles.inc')],
]
