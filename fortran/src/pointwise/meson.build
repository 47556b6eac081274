shared_includes = files(
  'procedures.inc',
  'block.inc',
  'block_loops.inc',
  'sum.inc',
  'sum_loops.inc',
  'sum_in_registers.inc',
  'sum_by_runs.inc',
  'formula.inc',
  'numerics.inc',
)
templates += [
  [files('athena_py__residual_losses.F90'), shared_includes + files('residual.inc')],
  [files('athena_py__class_losses.F90'), shared_includes + files('class.inc')],
  [files('athena_py__softmax32.F90'), files('softmax.inc', 'numerics.inc')],
  [files('athena_py__softmax64.F90'), files('softmax.inc', 'numerics.inc')],
  [files('athena_py__deviance_losses.F90'), shared_includes + files('deviance.inc')],
]
