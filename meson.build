project(
  'athena_py',
  'fortran',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'fortran_std=f2018', 'warning_level=1'],
)

fortran = meson.get_compiler('fortran')
openmp = dependency('openmp', language: 'fortran', required: get_option('openmp'))

# None of these changes a result, unlike fast-math. A formula must be inlined, and its branches
# turned into masks, before its loop can be vectorised.
tuning_args = fortran.get_supported_arguments(
  '-fopenmp-simd',
  '-fno-trapping-math',
  '-fno-semantic-interposition',
  '-finline-limit=2000',
  '--param=max-unswitch-insns=1000',
  '-funroll-loops', '--param=max-unroll-times=2', '--param=max-unrolled-insns=600','--param=max-average-unrolled-insns=600', '-fschedule-insns', '-fsched-pressure',
  '-fno-tree-pre',
  '-frecursive',
  '-Wno-unused-function',
  '-Wno-unused-dummy-argument',
)
add_project_arguments(tuning_args, language: 'fortran')

isa_args = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  known_isas = {
    'baseline': [],
    'avx2': ['-march=x86-64-v3'],
    'avx512': ['-march=x86-64-v4', '-mprefer-vector-width=512'],
  }
  isa_args = {}
  foreach isa, args : known_isas
    if isa in get_option('isas')
      isa_args += {isa: args}
    endif
  endforeach
endif

subdir('fortran/src')
if get_option('python')
  subdir('fortran/bindings')
else
  subdir('fortran/library')
  subdir('fortran/test')
endif
