project(
  'athena_py',
  'fortran',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.13',
  default_options: ['buildtype=release', 'fortran_std=f2018', 'warning_level=1'],
)

fortran = meson.get_compiler('fortran')
openmp = dependency('openmp', language: 'fortran', required: get_option('openmp'))

# Unlike fast-math, none of these changes a result.
tuning_args = fortran.get_supported_arguments(
  # A loop vectorises only once its formula is inlined, tests on parameters are moved outside it,
  # and its other branches have become masks. Two optimisations tangle those.
  '-fno-semantic-interposition',
  '-finline-limit=2000',
  '--param=inline-unit-growth=1000',
  '--param=max-unswitch-insns=8000',
  '-fno-trapping-math',
  '-fno-tree-pre',
  '-fno-thread-jumps',
  # Two iterations, interleaved, hide the latency of a long formula.
  '-funroll-loops',
  '--param=max-unroll-times=2',
  '--param=max-unrolled-insns=600',
  '--param=max-average-unrolled-insns=600',
  '-fschedule-insns',
  '-fsched-pressure',
  '-fno-loop-unroll-and-jam',
  # Clearing or copying a small array by `rep` takes longer than the C library's vector loop.
  '-mstringop-strategy=libcall',
  # Local arrays are never static, so that threads may call the library at once.
  '-frecursive',
  # A trampoline needs an executable stack, with which newer systems refuse to load a library.
  '-Wtrampolines',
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
