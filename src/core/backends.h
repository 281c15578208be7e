#pragma once

#include <string>
#include <vector>

#include "oarlock/backend.h"
#include "oarlock/device.h"

namespace oarlock {

/// Back ends are numbered in load order, with the CPU as 0, and never unload. Reads are lock-free.
int backend_count();
const OarlockBackend& backend_at(int number);

inline const OarlockBackend& backend_of(Device device) { return backend_at(device.backend()); }

/// Returns the number of the plug-in's back end.
int load_plugin(const std::string& path);
/// Loads, once, the plug-ins that ship beside this library. Returns why any did not load.
const std::string& load_shipped_plugins();

/// The devices of the back ends that have loaded so far.
std::vector<Device> loaded_devices();

class Launch;
/// The callbacks that plug-ins get. They work only for a call that was made with a `launch`.
extern const OarlockServices kServices;

inline OarlockCall call_on(Device device, const Context& context, const Launch* launch = nullptr) {
  return {device.ordinal(),
          context.max_threads,
          context.stream.handle(),
          context.team,
          0,
          nullptr,
          launch};
}

}  // namespace oarlock
