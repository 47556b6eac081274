sources += files(
  'athena_py__interior.f90',
  'athena_py__linear_pass.f90',
  'athena_py__row_algebra.f90',
  'athena_py__step_algebra.f90',
)
templates += [
  [files('athena_py__design.F90'), files('load_columns.inc', 'load_dense.inc')],
]
