find_python_package(nanobind_folder nanobind nanobind)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_folder}/cmake NO_DEFAULT_PATH)
# Distributions ship a dlpack.h that is too old to have the table of C functions.
find_python_package(dlpack_folder tvm_ffi apache-tvm-ffi)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# From Python 3.12 on, one module serves every later release.
nanobind_add_module(_native STABLE_ABI NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_native SYSTEM PRIVATE ${dlpack_folder}/include ${Python_NumPy_INCLUDE_DIRS})
target_compile_definitions(_native PRIVATE OARLOCK_VERSION="${PROJECT_VERSION}")
target_compile_options(_native PRIVATE $<$<CONFIG:Release>:-O2>)
# The adapters need the operator records, which the shared library does not export.
target_link_libraries(_native PRIVATE oarlock_cpu oarlock_core oarlock_dispatch oarlock_plans
  oarlock_gradient oarlock_ops oarlock_paddle_ops
  oarlock_self_contained)
foreach(function PyObject_Vectorcall PyObject_VectorcallMethod PyObject_GetAttr
    PyObject_GetAttrString PyImport_ImportModule PyNumber_Index PySequence_Tuple)
  target_link_options(_native PRIVATE LINKER:--wrap=${function})  # src/shutdown.cpp
endforeach()

# The build folder gets an importable package, for the tests and the benchmark.
set(package ${CMAKE_CURRENT_BINARY_DIR}/oarlock)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/oarlock oarlock/*)
list(REMOVE_ITEM modules __pycache__)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/oarlock/${module} ${package}/${module} SYMBOLIC)
endforeach()
