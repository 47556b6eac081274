foreach area : ['distribution', 'pointwise']
  test(area, executable(f'test_@area@', f'test_@area@.f90', dependencies: athena_py_dep))
endforeach
