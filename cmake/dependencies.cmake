include(FetchContent)

find_package(Threads REQUIRED)

find_package(hwy 1.0.3 CONFIG QUIET)
if(NOT hwy_FOUND)
  foreach(part CONTRIB EXAMPLES INSTALL TESTS)
    set(HWY_ENABLE_${part} OFF CACHE BOOL "")
  endforeach()
  FetchContent_Declare(highway GIT_REPOSITORY https://github.com/google/highway GIT_TAG 1.4.0
    GIT_SHALLOW ON SYSTEM EXCLUDE_FROM_ALL)
  FetchContent_MakeAvailable(highway)
  add_library(hwy::hwy ALIAS hwy)
endif()

set(python_parts Interpreter)
if(OARLOCK_PYTHON)
  list(APPEND python_parts Development.Module Development.SABIModule NumPy)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS ${python_parts})

# Sets `variable` to the folder of an installed Python package.
function(find_python_package variable module distribution)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('${module}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT folder)
    message(FATAL_ERROR "Oarlock needs: ${Python_EXECUTABLE} -m pip install ${distribution}")
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

# This OpenBLAS has prefixed symbols, so it cannot clash with the one in the user's program.
if(OARLOCK_OPENBLAS)
  set(openblas_folder ${OARLOCK_OPENBLAS})
else()
  find_python_package(openblas_folder scipy_openblas32 scipy-openblas32)
endif()
file(GLOB_RECURSE openblas_licence ${openblas_folder}-*.dist-info/LICENSE.txt)
add_library(scipy_openblas SHARED IMPORTED)
set_target_properties(scipy_openblas PROPERTIES
  IMPORTED_LOCATION ${openblas_folder}/lib/libscipy_openblas.so
  INTERFACE_INCLUDE_DIRECTORIES ${openblas_folder}/include)
