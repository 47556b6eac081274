shared_includes = files('procedures.inc', 'block.inc', 'numerics.inc')
templates += [
  [files('athena_py__residual_losses.F90'), shared_includes + files('residual.inc')],
  [files('athena_py__class_losses.F90'), shared_includes + files('class.inc', 'softmax.inc')],
  [files('athena_py__deviance_losses.F90'), shared_includes + files('deviance.inc')],
]
