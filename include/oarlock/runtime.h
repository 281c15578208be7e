#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "oarlock/device.h"

namespace oarlock {

/// From 1 to 1,024. The default is the number of cores that this process may run on.
OARLOCK_API void set_num_threads(int count);
OARLOCK_API int num_threads();

/// The CPU, then those of plug-ins. The first call loads the plug-ins that ship with the library.
OARLOCK_API std::vector<Device> devices();

/// Loads a plug-in for the life of the process, and returns its devices. `path` must name a folder,
/// as "./libnpu.so" does: nothing is searched. Loading a file again changes nothing. Throws
/// `ValueError` for a file that is missing, is not a back end, or has another major version.
OARLOCK_API std::vector<Device> load_backend(const std::string& path);

/// How many primitives this thread has run on the CPU because their device refused them.
OARLOCK_API int64_t host_fallbacks();
/// How many matrix products have run on a slower kernel, whose bits differ, because a GPU vendor's
/// library was missing or refused them.
OARLOCK_API int64_t blas_fallbacks();

/// Waits for `stream`, or else for the default stream of every device, and throws any error that
/// the work there, or `OutOfRange::defer`, has put off.
OARLOCK_API void check_errors(const Stream& stream = {});

/// Returns cached free memory to the system.
OARLOCK_API void empty_cache();

/// The instruction sets that both this build and this CPU have. The first, the best, is the
/// default.
OARLOCK_API std::vector<std::string> simd_targets();
/// Chooses one of `simd_targets()` for the process. No call may be running.
OARLOCK_API void set_simd_target(std::string_view name);

}  // namespace oarlock
