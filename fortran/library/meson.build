# The library for Fortran programs: libathena_py, its module files and athena_py.pc.
libdir = get_option('libdir')
hwcaps = {'avx2': 'x86-64-v3', 'avx512': 'x86-64-v4'}

# Programs link the build for the oldest processors. When one starts, glibc's loader swaps in the
# best build in glibc-hwcaps that the processor can run.
foreach isa, args : isa_args
  if not is_variable('athena_py_lib')
    athena_py_lib = library(
      'athena_py',
      sources,
      fortran_args: args,
      dependencies: openmp,
      install: true,
    )
  elif host_machine.system() == 'linux' and get_option('default_library') != 'static'
    folder = libdir / 'glibc-hwcaps' / hwcaps[isa]
    shared_library(
      f'athena_py_@isa@',
      sources,
      fortran_args: args,
      link_args: '-Wl,-soname,libathena_py.so',
      dependencies: openmp,
      install: true,
      install_dir: folder,
    )
    install_symlink('libathena_py.so', pointing_to: f'libathena_py_@isa@.so', install_dir: folder)
  endif
endforeach

athena_py_dep = declare_dependency(link_with: athena_py_lib, dependencies: openmp)
meson.override_dependency('athena_py', athena_py_dep)

# Meson has no rule for module files; they are beside the library's objects.
meson.add_install_script(
  'install_modules.sh',
  athena_py_lib.full_path() + '.p',
  get_option('prefix') / get_option('includedir') / 'athena_py',
)

static = get_option('default_library') == 'static'
import('pkgconfig').generate(
  athena_py_lib,
  description: 'Loss functions for Fortran programs',
  subdirs: 'athena_py',
  libraries: static ? [] : ['-Wl,-rpath,${libdir}'],
)
