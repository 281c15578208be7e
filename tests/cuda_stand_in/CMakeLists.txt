# The CUDA back end's own sources, compiled for the host. It is for tests, and is never installed.
set(backend ${PROJECT_SOURCE_DIR}/backends)
file(GLOB sources CONFIGURE_DEPENDS *.cpp ${backend}/cuda/*.cpp ${backend}/cuda/*.cu)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
add_library(cuda_stand_in MODULE ${sources})
set_target_properties(cuda_stand_in PROPERTIES PREFIX "" LINKER_LANGUAGE CXX)
target_include_directories(cuda_stand_in PRIVATE include ${backend})
target_compile_definitions(cuda_stand_in PRIVATE
  OARLOCK_CUBLASLT="cuda_stand_in.so" OARLOCK_CUDA_DRIVER="cuda_stand_in.so")
target_compile_options(cuda_stand_in PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
if(NOT OARLOCK_SANITIZE)
  # A GPU faults on a load that is not aligned to its size.
  target_compile_options(cuda_stand_in PRIVATE -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
target_link_libraries(cuda_stand_in PRIVATE oarlock::backend ${CMAKE_DL_LIBS})
target_link_options(cuda_stand_in PRIVATE LINKER:-soname,cuda_stand_in.so)
