#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "oarlock/device.h"

namespace oarlock {

/// A buffer that tensors share. Each subclass frees its own kind of buffer.
class Storage {
 public:
  /// Opaque, except on the CPU.
  void* buffer = nullptr;
  bool read_only = false;
  /// Counts the writes through `out`, so that a tape can tell that what it saved has changed.
  std::atomic<uint64_t> version{0};

 protected:
  ~Storage() = default;
};

class Launch;

/// Returns null when there is no memory, and throws if the device fails in another way.
std::shared_ptr<Storage> allocate_storage(size_t bytes, const Launch& launch);
/// Rethrows the exception, if any, that `kServices.allocate` caught on this thread.
void rethrow_allocation_failure();
std::shared_ptr<Storage> adopt_storage(void* buffer, std::function<void(void*)>&& deleter);

}  // namespace oarlock
