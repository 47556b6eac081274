sources += files(
  'athena_py__lasso.f90',
  'athena_py__linear_pass.f90',
  'athena_py__row_algebra.f90',
)
templates += [
  [files('athena_py__design.F90'), files('load_dense.inc')],
]
