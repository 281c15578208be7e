#include "core/storage.h"

#include "core/launch.h"
#include "cpu/memory.h"

namespace oarlock {
namespace {

/// Shares one allocation with its reference count, which a tiny call notices.
struct InlineStorage : Storage {
  InlineStorage() { buffer = bytes; }
  alignas(16) char bytes[768];
};

class DeviceStorage : public Storage {
 public:
  DeviceStorage(size_t bytes, const Launch& launch)
      : bytes_(bytes),
        device_(launch.device()),
        stream_(launch.context().stream),
        allocator_(launch.context().allocator) {
    if (allocator_ != nullptr) {
      buffer = allocator_->allocate(bytes, device_, stream_);
      return;
    }
    OarlockCall call = call_on(device_, launch.context());
    const OarlockStatus status = backend_of(device_).allocate(&call, bytes, &buffer);
    if (status == OARLOCK_OK) return;
    if (status != OARLOCK_OUT_OF_MEMORY) launch.refuse(status, call);
    buffer = nullptr;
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

std::shared_ptr<Storage> allocate_storage(size_t bytes, const Launch& launch) {
  const bool ours = launch.device().is_cpu() && launch.context().allocator == nullptr;
  if (bytes == 0 || (ours && !cpu::kExactBlocks && bytes <= sizeof(InlineStorage::bytes))) {
    return std::make_shared<InlineStorage>();
  }
  auto storage = std::make_shared<DeviceStorage>(bytes, launch);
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
