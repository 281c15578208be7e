file(GLOB sources CONFIGURE_DEPENDS simd/*.cpp *.cpp)
add_library(oarlock_cpu OBJECT ${sources})
target_include_directories(oarlock_cpu PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(oarlock_cpu PRIVATE hwy::hwy scipy_openblas Threads::Threads)
# The kernels need a vector length that is known when they are compiled, which rules out SVE.
target_compile_definitions(oarlock_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
