add_languages('c', native: false)
python = import('python').find_installation(pure: false)

# Each area has flat routines in bind_<area>.f90 and their signatures in <area>.pyf.
areas = [
  'runtime',
  'pointwise',
  'foreign',
  'distribution',
  'prevalence',
  'linear',
  'pairwise',
]
bindings = files('bind_handle.f90')
signatures = files('unweighted.pyf')
foreach area : areas
  bindings += files(f'bind_@area@.f90')
  signatures += files(f'@area@.pyf')
endforeach

numpy_dirs = run_command(
  python, '-c', 'import numpy.f2py; print(numpy.get_include()); print(numpy.f2py.get_include())',
  check: true,
).stdout().strip().splitlines()
c_args = ['-I' + numpy_dirs[0], '-I' + numpy_dirs[1], '-DNPY_NO_DEPRECATED_API=NPY_1_9_API_VERSION']

wrapper = custom_target(
  input: 'kernels.pyf',
  output: '_kernelsmodule.c',
  depend_files: signatures,
  command: [python, '-m', 'numpy.f2py', '@INPUT@', '--quiet', '--build-dir', '@OUTDIR@'],
)
f2py_runtime = static_library(
  'f2py_runtime',
  configure_file(input: numpy_dirs[1] / 'fortranobject.c', output: '@PLAINNAME@', copy: true),
  c_args: c_args,
  dependencies: python.dependency(),
  gnu_symbol_visibility: 'hidden',
)

# The same sources and wrapper for each instruction set; athena_py/_native.py picks one.
foreach isa, args : isa_args
  python.extension_module(
    f'_kernels_@isa@',
    sources, bindings, wrapper,
    c_args: c_args + [f'-DPyInit__kernels=PyInit__kernels_@isa@'],
    fortran_args: args,
    dependencies: openmp,
    link_with: f2py_runtime,
    link_language: 'fortran',
    link_args: fortran.get_supported_link_arguments('-Wl,-Bsymbolic'),
    subdir: 'athena_py',
    install: true,
  )
endforeach

install_subdir(
  meson.project_source_root() / 'athena_py',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
)

# compile_loss builds against the library's sources, with the flags that the kernels have.
compiled_dir = python.get_install_dir() / 'athena_py' / 'parity' / 'fortran' / 'compiled'
install_subdir('../src', install_dir: compiled_dir, install_tag: 'python-runtime')
flags = {}
foreach isa, args : isa_args
  flags += {isa: ' '.join(tuning_args + args)}
endforeach
configure_file(
  output: 'flags.json',
  output_format: 'json',
  configuration: flags,
  install_dir: compiled_dir,
  install_tag: 'python-runtime',
)
