# Our OpenBLAS goes in a folder of its own, where no other program finds it by accident.
if(OARLOCK_PYTHON)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/libs)
  install(TARGETS _native LIBRARY DESTINATION oarlock COMPONENT python EXCLUDE_FROM_ALL)
  set(bundled scipy_openblas)
  get_target_property(highway_type hwy::hwy TYPE)
  if(highway_type STREQUAL SHARED_LIBRARY)
    list(APPEND bundled hwy::hwy)
  endif()
  install(IMPORTED_RUNTIME_ARTIFACTS ${bundled} LIBRARY DESTINATION oarlock/libs COMPONENT python EXCLUDE_FROM_ALL)
  install(FILES ${openblas_licence} DESTINATION oarlock/libs RENAME OpenBLAS-LICENSE.txt
    COMPONENT python EXCLUDE_FROM_ALL)
endif()

set_target_properties(oarlock PROPERTIES
  INSTALL_RPATH $ORIGIN/oarlock
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
install(TARGETS oarlock oarlock_backend EXPORT oarlock)
if(TARGET oarlock-conformance)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(oarlock-conformance PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries})
  # `make library` alone does not build it.
  install(TARGETS oarlock-conformance OPTIONAL)
endif()
install(IMPORTED_RUNTIME_ARTIFACTS scipy_openblas LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/oarlock)
install(FILES ${openblas_licence} DESTINATION ${CMAKE_INSTALL_LIBDIR}/oarlock RENAME OpenBLAS-LICENSE.txt)
install(DIRECTORY include/oarlock TYPE INCLUDE)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/oarlock)
install(EXPORT oarlock NAMESPACE oarlock:: FILE oarlock-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(oarlock-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/oarlock-config-version.cmake DESTINATION ${package_folder})
