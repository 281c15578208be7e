add_executable(gcn main.cpp dataset.cpp model.cpp)
target_link_libraries(gcn PRIVATE oarlock::oarlock)
