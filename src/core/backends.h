#pragma once

#include <span>

#include "oarlock/backend.h"
#include "oarlock/device.h"

namespace oarlock {

/// The loaded back ends. The first is the CPU's.
std::span<const OarlockBackend* const> loaded_backends();

inline const OarlockBackend& backend_of(Device device) {
  return *loaded_backends()[device.backend()];
}

inline OarlockCall call_on(Device device, const Context& context) {
  return {device.ordinal(), context.max_threads, context.stream.handle(), context.team, 0, nullptr};
}

}  // namespace oarlock
