# An outside project that uses an installed Oarlock.
cmake_minimum_required(VERSION 4.4)
project(consumer LANGUAGES CXX)

find_package(oarlock 0.1 REQUIRED)
add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE oarlock::oarlock)
