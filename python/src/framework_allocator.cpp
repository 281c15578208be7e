#include "framework_allocator.h"

#include <cstring>

#include "core/fail.h"

namespace oarlock::python {

void* FrameworkAllocator::allocate(size_t bytes, Device device, const Stream&) {
  auto length = static_cast<int64_t>(bytes);
  DLTensor wanted{nullptr, {kDLCUDA, device.ordinal()}, 1, {kDLUInt, 8, 1}, &length, nullptr, 0};
  DLManagedTensorVersioned* owner = nullptr;
  std::string cause;
  const auto store_error = [](void* text, const char*, const char* message) {
    *static_cast<std::string*>(text) = message;
  };
  if (make_(&wanted, &owner, &cause, store_error) != 0 || owner == nullptr) {
    // PyTorch gives every failure the kind "MemoryError", a fault of an earlier kernel too.
    if (cause.empty() || strcasestr(cause.c_str(), "out of memory") != nullptr) return nullptr;
    fail<DeviceError>("allocate", "{} failed: {}", device.name(), cause);
  }
  void* buffer = static_cast<char*>(owner->dl_tensor.data) + owner->dl_tensor.byte_offset;
  const std::lock_guard lock(mutex_);
  owners_.emplace(buffer, owner);
  return buffer;
}

void FrameworkAllocator::deallocate(void* buffer, size_t, Device) noexcept {
  std::unique_lock lock(mutex_);
  DLManagedTensorVersioned* owner = owners_.extract(buffer).mapped();
  lock.unlock();
  if (owner->deleter != nullptr) owner->deleter(owner);
}

}  // namespace oarlock::python
