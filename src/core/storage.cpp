#include "core/storage.h"

#include "core/backends.h"

namespace oarlock {
namespace {

/// Shares one allocation with its reference count, which a tiny call notices.
struct InlineStorage : Storage {
  InlineStorage() { buffer = bytes; }
  alignas(16) char bytes[768];
};

class DeviceStorage : public Storage {
 public:
  DeviceStorage(size_t bytes, Device device, const Context& context)
      : bytes_(bytes), device_(device), stream_(context.stream), allocator_(context.allocator) {
    OarlockCall call = call_on(device, context);
    if (allocator_ != nullptr) {
      buffer = allocator_->allocate(bytes, device, stream_);
    } else if (backend_of(device).allocate(&call, bytes, &buffer) != OARLOCK_OK) {
      buffer = nullptr;
    }
  }

  ~DeviceStorage() {
    if (buffer == nullptr) return;
    if (allocator_ != nullptr) {
      allocator_->deallocate(buffer, bytes_, device_);
    } else {
      OarlockCall call = call_on(device_, {.stream = stream_});
      backend_of(device_).release(&call, buffer, bytes_);
    }
  }

 private:
  size_t bytes_;
  Device device_;
  Stream stream_;
  Allocator* allocator_;
};

struct AdoptedStorage : Storage {
  ~AdoptedStorage() {
    if (deleter) deleter(buffer);
  }
  std::function<void(void*)> deleter;
};

}  // namespace

std::shared_ptr<Storage> allocate_storage(size_t bytes, Device device, const Context& context) {
  const bool ours = device.is_cpu() && context.allocator == nullptr;
  if (bytes == 0 || (ours && bytes <= sizeof(InlineStorage::bytes))) {
    return std::make_shared<InlineStorage>();
  }
  auto storage = std::make_shared<DeviceStorage>(bytes, device, context);
  if (storage->buffer == nullptr) return nullptr;
  return storage;
}

std::shared_ptr<Storage> adopt_storage(void* buffer, std::function<void(void*)>&& deleter) {
  auto storage = std::make_shared<AdoptedStorage>();
  storage->buffer = buffer;
  storage->deleter = std::move(deleter);
  return storage;
}

}  // namespace oarlock
