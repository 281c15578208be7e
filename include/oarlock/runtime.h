#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "oarlock/device.h"

namespace oarlock {

/// From 1 to 1,024. The default is the number of cores that this process may run on.
OARLOCK_API void set_num_threads(int count);
OARLOCK_API int num_threads();

OARLOCK_API std::vector<Device> devices();

/// Waits for `stream`, and throws any error that `OutOfRange::defer` has put off.
OARLOCK_API void check_errors(const Stream& stream = {});

/// Returns cached free memory to the system.
OARLOCK_API void empty_cache();

/// The instruction sets that both this build and this CPU have. The first, the best, is the
/// default.
OARLOCK_API std::vector<std::string> simd_targets();
/// Chooses one of `simd_targets()` for the process. No call may be running.
OARLOCK_API void set_simd_target(std::string_view name);

}  // namespace oarlock
