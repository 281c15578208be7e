cmake_minimum_required(VERSION 4.4)
project(oarlock VERSION 0.5.0 LANGUAGES CXX
  DESCRIPTION "Fast, repeatable, differentiable gather, scatter, slice, reduce and addmm")
include(cmake/compiler.cmake)

option(OARLOCK_TESTS "Build the tests" OFF)
option(OARLOCK_CONFORMANCE "Build oarlock-conformance, as the tests also do" OFF)
option(OARLOCK_EXAMPLES "Build the examples and the C++ benchmark" OFF)
option(OARLOCK_PYTHON "Build the Python module" OFF)
option(OARLOCK_OPENCL "Build the OpenCL back end, if OpenCL and CLBlast are found" ON)
option(OARLOCK_CUDA "Build the CUDA back end, if nvcc is found" ON)
set(OARLOCK_SANITIZE "" CACHE STRING "address (with undefined behaviour and the fuzzer) or thread")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CUDA_STANDARD 20) # the newest that nvcc 13.0 has
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# A fused multiply-add that the compiler chose would make the bits differ between targets.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-fwrapv;-ffp-contract=off>")
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-unknown-pragmas>) # it lacks some of GCC's hints
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # GCC would copy small structures with `rep movs`, whose start-up is a seventh of a tiny call.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-mstringop-strategy=libcall>)
endif()

# The same instruction sets with every release of Highway. The kernels need a vector length that is
# known when they are compiled, which rules out SVE.
set(simd_targets HWY_AVX3 HWY_AVX2 HWY_SSE4 HWY_NEON HWY_SCALAR)
include(cmake/sanitizers.cmake)

# For a module that is loaded into any process: it carries its own C++ library, and exports only
# its entry point. An older libstdc++ that conda or PyTorch has loaded then cannot get in its way.
add_library(oarlock_self_contained INTERFACE)
target_link_options(oarlock_self_contained INTERFACE
  -static-libstdc++ LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/entry_points.map)
# Conversions of 16-bit floats, which an older libgcc_s lacks. Unwinding stays with the shared one.
target_link_libraries(oarlock_self_contained INTERFACE gcc)

add_subdirectory(backends/cpu)
add_subdirectory(src)
if(OARLOCK_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/backends.cmake)
if(OARLOCK_EXAMPLES)
  add_subdirectory(examples/gcn)
  add_subdirectory(bench)
endif()
if(OARLOCK_TESTS)
  enable_language(C)
  add_subdirectory(tests/headers)
endif()
if(OARLOCK_TESTS AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT OARLOCK_SANITIZE STREQUAL thread)
  add_subdirectory(tests/cuda_stand_in)
endif()
if(OARLOCK_TESTS OR OARLOCK_CONFORMANCE)
  add_subdirectory(tests/cpp)
endif()
include(cmake/install.cmake)
