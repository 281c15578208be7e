# The kernels are compiled by the driver, so the plug-in carries their text.
foreach(file loops.h kernels/elements.cl kernels/move.cl kernels/arithmetic.cl
    ${PROJECT_SOURCE_DIR}/include/oarlock/backend.h)
  cmake_path(GET file STEM name)
  file(READ ${file} ${name}_text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
string(REGEX MATCH "typedef enum {.*} OarlockMap;" enumerations_text "${backend_text}")
configure_file(sources.cpp.in sources.cpp @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(oarlock_opencl MODULE ${sources} ${CMAKE_CURRENT_BINARY_DIR}/sources.cpp)
target_include_directories(oarlock_opencl PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_compile_definitions(oarlock_opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_compile_options(oarlock_opencl PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(oarlock_opencl PRIVATE OpenCL::OpenCL clblast)
ship_backend(oarlock_opencl opencl)
