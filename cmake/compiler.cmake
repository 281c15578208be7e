# clang serves the sanitizers, the fuzzer and the cross build, with GCC 16's C++ library.
set(oldest_GNU 16)
set(oldest_Clang 22)
if(NOT CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL "${oldest_${CMAKE_CXX_COMPILER_ID}}" OR
   NOT DEFINED oldest_${CMAKE_CXX_COMPILER_ID})
  message(FATAL_ERROR "Oarlock needs GCC 16 or later, but ${CMAKE_CXX_COMPILER} is "
    "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. "
    "Set CXX to a newer g++, and delete ${CMAKE_BINARY_DIR}.")
endif()
