# What a plug-in builds against: the C headers, with no library.
add_library(oarlock_backend INTERFACE)
add_library(oarlock::backend ALIAS oarlock_backend)
set_target_properties(oarlock_backend PROPERTIES EXPORT_NAME backend)
target_sources(oarlock_backend INTERFACE FILE_SET HEADERS BASE_DIRS include
  FILES include/oarlock/backend.h include/oarlock/backend_fused.h)

# Plug-ins that ship with Oarlock lie in a folder beside the library, and beside the Python module.
set(shipped_folder oarlock-backends)

function(ship_backend target name)
  set(folder ${PROJECT_BINARY_DIR}/src/${shipped_folder})
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_link_libraries(${target} PRIVATE oarlock::backend oarlock_self_contained)
  add_dependencies(oarlock ${target})
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${shipped_folder})
  if(OARLOCK_PYTHON)
    add_dependencies(_native ${target})
    file(CREATE_LINK ${folder} ${PROJECT_BINARY_DIR}/python/oarlock/${shipped_folder} SYMBOLIC)
    install(TARGETS ${target} LIBRARY DESTINATION oarlock/${shipped_folder} COMPONENT python EXCLUDE_FROM_ALL)
  endif()
endfunction()

if(OARLOCK_OPENCL)
  find_package(OpenCL QUIET)
  find_package(CLBlast CONFIG QUIET)
endif()
if(OARLOCK_OPENCL AND OpenCL_FOUND AND CLBlast_FOUND)
  add_subdirectory(backends/opencl)
  if(OARLOCK_PYTHON)
    # `make wheel` bundles the OpenCL loader, whose licence asks for this notice.
    install(FILES /usr/share/doc/ocl-icd-libopencl1/copyright OPTIONAL DESTINATION oarlock/libs
      RENAME ocl-icd-LICENSE.txt COMPONENT python EXCLUDE_FROM_ALL)
  endif()
else()
  message(STATUS "The OpenCL back end is left out: it needs OARLOCK_OPENCL, OpenCL and CLBlast")
endif()

if(OARLOCK_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(OARLOCK_CUDA AND CMAKE_CUDA_COMPILER)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
  # nvcc's host compiler is an older GCC, whose C++ library must not be found before ours.
  list(FILTER CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES EXCLUDE REGEX /lib/gcc/)
endif()
if(OARLOCK_CUDA AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  add_subdirectory(backends/cuda)
else()
  message(STATUS "The CUDA back end is left out: it needs OARLOCK_CUDA, and nvcc 12 or later "
    "with CUDAHOSTCXX set to a g++ that it accepts")
endif()
