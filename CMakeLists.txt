cmake_minimum_required(VERSION 3.22)
project(oarlock VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Fast, repeatable, differentiable gather, scatter, slice, reduce and addmm")

option(OARLOCK_TESTS "Build the tests" OFF)
option(OARLOCK_EXAMPLES "Build the examples and the C++ benchmark" OFF)
option(OARLOCK_PYTHON "Build the Python module" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# A fused multiply-add that the compiler chose would make the bits differ between targets.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fwrapv -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # GCC would copy small structures with `rep movs`, whose start-up is a seventh of a tiny call.
  add_compile_options(-mstringop-strategy=libcall)
endif()

add_subdirectory(backends/cpu)
add_subdirectory(src)
if(OARLOCK_PYTHON)
  add_subdirectory(python)
endif()
if(OARLOCK_EXAMPLES)
  add_subdirectory(examples/gcn)
  add_subdirectory(bench)
endif()
if(OARLOCK_TESTS)
  add_subdirectory(tests/cpp)
endif()
include(cmake/install.cmake)
