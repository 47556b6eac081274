foreach area : ['distribution', 'pointwise']
  program = executable(f'test_@area@', f'test_@area@.f90', 'checks.f90', dependencies: athena_py_dep)
  test(area, program)
endforeach
