# Each folder adds its files to `sources`, and to `templates` those that cpp must expand, as
# [source, the files that it includes].
sources = files('athena_py__loss.f90')
templates = []
subdir('core')
subdir('pointwise')
subdir('distribution')
subdir('simplex')
subdir('linear')
subdir('pairwise')

# Meson does not see Fortran's includes, so they are expanded by a target that names them.
foreach template : templates
  sources += custom_target(
    input: template[0],
    output: '@BASENAME@.f90',
    depend_files: template[1],
    command: [fortran.cmd_array(), '-cpp', '-E', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach
