# OARLOCK_SANITIZE instruments everything, and needs clang.
if(NOT OARLOCK_SANITIZE)
  return()
endif()

if(OARLOCK_SANITIZE STREQUAL address)
  # The two checks left out compare type information, which C plug-ins do not have.
  set(sanitizer -fsanitize=address,undefined -fno-sanitize=vptr,function)
  # Checked kernels compile slowly, so the widest two targets and the scalar one stand for all.
  list(REMOVE_ITEM simd_targets HWY_SSE4)
elseif(OARLOCK_SANITIZE STREQUAL thread)
  set(sanitizer -fsanitize=thread)
  # Linking as C leaves out its `operator new`, which would clash with the tests' own.
  add_link_options(--driver-mode=gcc)
  link_libraries(stdc++ m)
  # It does not see accesses of more than 16 bytes.
  add_compile_definitions(HWY_COMPILE_ONLY_STATIC)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_compile_options(-march=westmere -maes)
  endif()
else()
  message(FATAL_ERROR "OARLOCK_SANITIZE must be address or thread, but it is ${OARLOCK_SANITIZE}")
endif()
add_compile_options(-O1 -gline-tables-only ${sanitizer})
add_link_options(${sanitizer})
