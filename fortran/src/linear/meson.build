sources += files(
  'athena_py__block_product.f90',
  'athena_py__cholesky.f90',
  'athena_py__column_descent.f90',
  'athena_py__dual_ascent.f90',
  'athena_py__gauss_newton.f90',
  'athena_py__gram.f90',
  'athena_py__interior.f90',
  'athena_py__lasso.f90',
  'athena_py__linear_pass.f90',
  'athena_py__matrix_product.f90',
  'athena_py__output_products.f90',
  'athena_py__predict.f90',
  'athena_py__sparse_columns.f90',
  'athena_py__step_algebra.f90',
  'athena_py__tiling.f90',
)
templates += [
  [files('athena_py__design.F90'), files('load_dense.inc')],
  [files('athena_py__row_algebra.F90'), files('dense_columns.inc', 'dense_rows.inc')],
]
