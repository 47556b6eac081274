sources += files('athena_py__bags.f90', 'athena_py__pairwise.f90')
