# Each layer is compiled against a folder of links to itself and the layers below it, so a header
# from a higher layer is not found.
set(below oarlock_cpu)
set(layers oarlock_cpu)
foreach(layer core dispatch plans gradient ops autograd paddle_ops)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  set(visible ${CMAKE_CURRENT_BINARY_DIR}/${layer}_headers)
  file(MAKE_DIRECTORY ${visible})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${layer} ${visible}/${layer} SYMBOLIC)
  add_library(oarlock_${layer} OBJECT ${sources})
  target_include_directories(oarlock_${layer} PUBLIC ${visible} ${PROJECT_SOURCE_DIR}/include)
  if(layer STREQUAL core)
    # Half of the time that a small file takes to compile goes into these.
    target_precompile_headers(oarlock_core PRIVATE <algorithm> <cmath> <format> <functional> <memory> <vector>)
    target_link_libraries(oarlock_core PRIVATE oarlock_cpu ${CMAKE_DL_LIBS})
  else()
    if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
      target_precompile_headers(oarlock_${layer} REUSE_FROM oarlock_core)
    endif()
    target_link_libraries(oarlock_${layer} PUBLIC ${below})
  endif()
  target_compile_options(oarlock_${layer} PRIVATE $<$<CONFIG:Release>:-O2> -fno-semantic-interposition)
  if(OARLOCK_SANITIZE STREQUAL address)
    # The fuzzer steers by these layers. In the kernels, its counters would cost more than they tell.
    target_compile_options(oarlock_${layer} PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth)
  endif()
  set(below oarlock_${layer})
  list(APPEND layers ${below})
endforeach()

add_library(oarlock SHARED)
add_library(oarlock::oarlock ALIAS oarlock)
target_link_libraries(oarlock PRIVATE ${layers})
# Users include the headers from CUDA code, so they stay C++20.
target_compile_features(oarlock INTERFACE cxx_std_20)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/oarlock/*.h)
target_sources(oarlock PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include FILES ${headers})
# Its worker threads never end, so it must never be unloaded.
target_link_options(oarlock PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
