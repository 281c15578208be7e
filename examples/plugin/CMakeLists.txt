# A back end outside Oarlock's tree. It needs only the installed backend.h, and links to nothing.
cmake_minimum_required(VERSION 4.4)
project(npu_plugin LANGUAGES C)

if(NOT TARGET oarlock::backend)
  find_package(oarlock 0.1 REQUIRED)
endif()
add_library(npu MODULE plugin.c kernels.c npu.c)
target_link_libraries(npu PRIVATE oarlock::backend m)
set_target_properties(npu PROPERTIES C_STANDARD 23 C_VISIBILITY_PRESET hidden)
