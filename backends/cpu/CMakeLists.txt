file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(oarlock_cpu OBJECT ${sources})
target_include_directories(oarlock_cpu PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(oarlock_cpu PRIVATE hwy::hwy scipy_openblas Threads::Threads)
# The fallback is the scalar target. Highway's emulated vectors are no faster, and slow to compile.
list(JOIN simd_targets | wanted)
target_compile_definitions(oarlock_cpu PRIVATE "HWY_DISABLED_TARGETS=(~(${wanted}))" HWY_BROKEN_EMU128=1)
