sources += files('athena_py__bags.f90')
templates += [[files('athena_py__pairwise.F90'), files('../pointwise/numerics.inc')]]
