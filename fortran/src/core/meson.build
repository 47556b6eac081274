sources += files(
  'athena_py__formula.f90',
  'athena_py__pace.f90',
  'athena_py__status.f90',
  'athena_py__sums.f90',
  'athena_py__task.f90',
)
templates += [
  [files('athena_py__base_loss.F90'), files('compute.inc')],
  [files('athena_py__sweep32.F90'), files('sweep.inc', 'plain.inc', 'tiles.inc')],
  [files('athena_py__sweep64.F90'), files('sweep.inc', 'plain.inc', 'tiles.inc')],
]

prefetch = static_library(
  'prefetch',
  'athena_py__prefetch.f90',
  fortran_args: fortran.get_supported_arguments(
    '-fprefetch-loop-arrays',
    '-fno-tree-vectorize',
    '--param=prefetch-latency=1200',
    '--param=simultaneous-prefetches=1000',
    '--param=min-insn-to-prefetch-ratio=0',
    '--param=prefetch-min-insn-to-mem-ratio=0',
    '--param=l1-cache-line-size=64',
  ),
  pic: true,
  build_by_default: false,
)
