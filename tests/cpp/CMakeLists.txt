# The case list needs no test framework, so that it can be installed as a program.
file(GLOB case_sources CONFIGURE_DEPENDS array.cpp cases*.cpp draw*.cpp oracle*.cpp placement.cpp)
add_library(oarlock_cases OBJECT EXCLUDE_FROM_ALL ${case_sources})
target_include_directories(oarlock_cases INTERFACE .)
target_link_libraries(oarlock_cases PUBLIC oarlock)
target_compile_options(oarlock_cases PUBLIC -O1)

add_executable(oarlock-conformance conformance/main.cpp)
target_link_libraries(oarlock-conformance PRIVATE oarlock_cases)

if(OARLOCK_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  list(REMOVE_ITEM sources ${case_sources})
  add_executable(oarlock_tests ${sources})
  target_link_libraries(oarlock_tests PRIVATE oarlock_cases GTest::gtest Threads::Threads)

  # The library does not export this file's functions.
  target_sources(oarlock_tests PRIVATE ${PROJECT_SOURCE_DIR}/backends/cpu/runtime/cgroup.cpp)
  target_include_directories(oarlock_tests PRIVATE ${PROJECT_SOURCE_DIR}/backends)
  set_source_files_properties(cuda_arithmetic_test.cpp PROPERTIES
    INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/tests/cuda_stand_in/include COMPILE_OPTIONS -Wno-unknown-pragmas)

  # Other builds only describe it, for clang-tidy.
  add_executable(fuzz_run_op EXCLUDE_FROM_ALL fuzz/run_op.cpp)
  target_link_libraries(fuzz_run_op PRIVATE oarlock_cases)
  if(OARLOCK_SANITIZE STREQUAL address)
    target_compile_options(fuzz_run_op PRIVATE -fsanitize=fuzzer)
    target_link_options(fuzz_run_op PRIVATE -fsanitize=fuzzer)
  endif()

  set(example ${PROJECT_SOURCE_DIR}/examples/plugin)
  add_subdirectory(${example} ${PROJECT_BINARY_DIR}/examples/plugin)
  add_library(faulty MODULE plugins/faulty.c ${example}/kernels.c ${example}/npu.c)
  target_include_directories(faulty PRIVATE ${example})
  target_link_libraries(faulty PRIVATE oarlock::backend m)
  add_dependencies(oarlock_tests npu faulty)
  if(TARGET cuda_stand_in)
    add_dependencies(oarlock_tests cuda_stand_in)
  endif()
  set_source_files_properties(plugins_test.cpp PROPERTIES COMPILE_DEFINITIONS
    "BUILD_FOLDER=\"${PROJECT_BINARY_DIR}\"")
endif()
