add_executable(tiny_calls tiny_calls.cpp)
target_link_libraries(tiny_calls PRIVATE oarlock::oarlock)
