# What a plug-in builds against: the C headers, with no library.
add_library(oarlock_backend INTERFACE)
add_library(oarlock::backend ALIAS oarlock_backend)
set_target_properties(oarlock_backend PROPERTIES EXPORT_NAME backend)
target_include_directories(oarlock_backend INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# Plug-ins that ship with Oarlock lie in a folder beside the library, and beside the Python module.
set(shipped_folder oarlock-backends)

function(ship_backend target name)
  set(folder ${PROJECT_BINARY_DIR}/src/${shipped_folder})
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${folder} INSTALL_RPATH $ORIGIN/../libs)
  add_dependencies(oarlock ${target})
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${shipped_folder})
  if(OARLOCK_PYTHON)
    add_dependencies(_native ${target})
    file(CREATE_LINK ${folder} ${PROJECT_BINARY_DIR}/python/oarlock/${shipped_folder} SYMBOLIC)
    install(TARGETS ${target} LIBRARY DESTINATION oarlock/${shipped_folder} COMPONENT python EXCLUDE_FROM_ALL)
  endif()
endfunction()

if(OARLOCK_OPENCL)
  find_package(OpenCL QUIET)
  find_package(CLBlast CONFIG QUIET)
endif()
if(OARLOCK_OPENCL AND OpenCL_FOUND AND CLBlast_FOUND)
  add_subdirectory(backends/opencl)
  if(OARLOCK_PYTHON)
    # The OpenCL loader belongs to the user's system, with its drivers.
    install(IMPORTED_RUNTIME_ARTIFACTS clblast LIBRARY DESTINATION oarlock/libs COMPONENT python EXCLUDE_FROM_ALL)
  endif()
else()
  message(STATUS "The OpenCL back end is left out: it needs OARLOCK_OPENCL, OpenCL and CLBlast")
endif()
