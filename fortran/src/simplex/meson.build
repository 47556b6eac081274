sources += files(
  'athena_py__column_products.f90',
  'athena_py__pointwise_kinds.f90',
  'athena_py__prevalence.f90',
  'athena_py__simplex_newton.f90',
  'athena_py__simplex_objective.f90',
  'athena_py__simplex_problem.f90',
  'athena_py__simplex_step.f90',
)
templates += [[files('athena_py__item_likelihoods.F90'), files('../pointwise/numerics.inc')]]
