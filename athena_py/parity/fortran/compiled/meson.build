# Builds a user's loss for compile_loss, which adds src/, user/, user_loss.F90 and the options.
project('user_loss', 'fortran', 'c', meson_version: '>=1.13', default_options: ['buildtype=release'])

fs = import('fs')
fortran = meson.get_compiler('fortran')
python = import('python').find_installation(pure: false)
add_project_arguments(fortran.get_supported_arguments(get_option('flags')), language: 'fortran')

# The library's module files must come from the same compiler as the user's.
subdir('src')
needed = []
foreach source : sources
  if fs.stem(source) in get_option('modules')
    needed += source
  endif
endforeach
library = static_library(
  'athena_py', needed, override_options: {'optimization': get_option('library_optimization')},
)

numpy_dirs = get_option('numpy_dirs')
wrapper = custom_target(
  input: 'user_loss.pyf',
  output: '_user_lossmodule.c',
  command: [python, '-m', 'numpy.f2py', '@INPUT@', '--quiet', '--build-dir', '@OUTDIR@'],
)
glue = static_library(
  'glue',
  wrapper,
  configure_file(input: numpy_dirs[1] / 'fortranobject.c', output: '@PLAINNAME@', copy: true),
  c_args: ['-I' + numpy_dirs[0], '-I' + numpy_dirs[1], '-w'],
  dependencies: python.dependency(),
  override_options: {'optimization': '0'},
)

# Optimising at link time inlines `evaluate` into the loops of block.inc.
inlining = fortran.get_supported_arguments(
  '-flto',
  '--param=large-stack-frame=100000',
  '--param=large-function-insns=100000',
  '--param=large-unit-insns=100000',
)
python.extension_module(
  '_user_loss',
  get_option('user_sources'),
  'user_loss.F90',
  fortran_args: inlining + fortran.get_supported_arguments('-ffree-line-length-none'),
  link_with: library,
  link_whole: glue,
  link_language: 'fortran',
  link_args: inlining + fortran.get_supported_arguments(get_option('flags')) + ['-O3']
    + fortran.get_supported_link_arguments('-Wl,-Bsymbolic'),
)
