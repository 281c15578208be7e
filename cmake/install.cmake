set(highway_folder
  $<$<STREQUAL:$<TARGET_PROPERTY:hwy::hwy,TYPE>,SHARED_LIBRARY>:$<TARGET_FILE_DIR:hwy::hwy>>)

# Our OpenBLAS goes in a folder of its own, where no other program finds it by accident.
if(OARLOCK_PYTHON)
  # Highway stays where it was found, until `make wheel` bundles it under a name of its own.
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/libs;${highway_folder}")
  install(TARGETS _native LIBRARY DESTINATION oarlock COMPONENT python EXCLUDE_FROM_ALL)
  install(IMPORTED_RUNTIME_ARTIFACTS scipy_openblas LIBRARY DESTINATION oarlock/libs COMPONENT python EXCLUDE_FROM_ALL)
  install(FILES ${openblas_licence} DESTINATION oarlock/libs RENAME OpenBLAS-LICENSE.txt
    COMPONENT python EXCLUDE_FROM_ALL)
endif()

set_target_properties(oarlock PROPERTIES
  INSTALL_RPATH $ORIGIN/oarlock
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
install(TARGETS oarlock oarlock_backend EXPORT oarlock FILE_SET HEADERS
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET oarlock-conformance)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(oarlock-conformance PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries})
  # `make library` alone does not build it.
  install(TARGETS oarlock-conformance OPTIONAL)
endif()
install(IMPORTED_RUNTIME_ARTIFACTS scipy_openblas LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/oarlock)
install(FILES ${openblas_licence} DESTINATION ${CMAKE_INSTALL_LIBDIR}/oarlock RENAME OpenBLAS-LICENSE.txt)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/oarlock)
install(EXPORT oarlock NAMESPACE oarlock:: FILE oarlock-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(oarlock-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/oarlock-config-version.cmake DESTINATION ${package_folder})
