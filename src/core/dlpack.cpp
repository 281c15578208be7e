#include "core/dlpack.h"

#include <atomic>
#include <bit>

#include "core/backends.h"

namespace oarlock::dlpack {

Device cuda_device(int32_t id) {
  // Cached, since a lookup by name costs more than a small call. 0 (the CPU) marks an empty entry.
  static std::atomic<uint64_t> known[16];
  const bool is_cacheable = id >= 0 && id < std::ssize(known);
  if (is_cacheable && known[id] != 0) return std::bit_cast<Device>(known[id].load());
  const Device device("cuda:" + std::to_string(id));
  if (is_cacheable) known[id] = std::bit_cast<uint64_t>(device);
  return device;
}

bool is_cuda(Device device) { return std::string_view(backend_of(device).name) == "cuda"; }

}  // namespace oarlock::dlpack
