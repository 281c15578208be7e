file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
add_library(oarlock_cuda MODULE ${sources})
# With the run-time linked in and cuBLASLt opened on first need, it loads where there is no CUDA.
set_target_properties(oarlock_cuda PROPERTIES
  CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(oarlock_cuda PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_include_directories(oarlock_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
string(REGEX MATCH "^[0-9]+" major ${CMAKE_CUDA_COMPILER_VERSION})
target_compile_definitions(oarlock_cuda PRIVATE
  OARLOCK_CUBLASLT="libcublasLt.so.${major}" OARLOCK_CUDA_DRIVER="libcuda.so.1")
# A fused multiply-add that the compiler chose would make the bits depend on the width of a load.
target_compile_options(oarlock_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-Wno-unknown-pragmas>
  $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false -Xcompiler=-O1>)
target_link_libraries(oarlock_cuda PRIVATE ${CMAKE_DL_LIBS})
ship_backend(oarlock_cuda cuda)
