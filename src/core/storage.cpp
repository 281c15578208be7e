#include "core/storage.h"

#include <exception>
#include <utility>

#include "core/launch.h"
#include "cpu/runtime/memory.h"

namespace oarlock {
namespace {

/// A small buffer that shares one allocation with its reference count, to speed up tiny calls.
struct InlineStorage : Storage {
  InlineStorage() { buffer = bytes; }
  alignas(16) char bytes[768];
};

/// An exception must not unwind through a plug-in, so it is kept here until the slot has returned.
thread_local std::exception_ptr allocation_failure;

/// Null if there is no room.
void* allocate_buffer(size_t bytes, const Launch& launch) {
  const Context& context = launch.context();
  if (context.allocator != nullptr) {
    return context.allocator->allocate(bytes, launch.device(), context.stream);
  }
  void* buffer = nullptr;
  OarlockCall call = call_on(launch.device(), context);
  const OarlockStatus status = backend_of(launch.device()).allocate(&call, bytes, &buffer);
  if (status != OARLOCK_OK && status != OARLOCK_OUT_OF_MEMORY) launch.refuse(status, call);
  return status == OARLOCK_OK ? buffer : nullptr;
}

void release_buffer(void* buffer, size_t bytes, Device device, const Stream& stream,
                    Allocator* allocator) {
  if (allocator != nullptr) return allocator->deallocate(buffer, bytes, device);
  OarlockCall call = call_on(device, {.stream = stream});
  backend_of(device).release(&call, buffer, bytes);
}

const Launch& calling_launch(const OarlockCall* call) {
  return *static_cast<const Launch*>(call->context);
}

class DeviceStorage : public Storage {
 public:
  DeviceStorage(size_t bytes, const Launch& launch)
      : bytes_(bytes),
        device_(launch.device()),
        stream_(launch.context().stream),
        allocator_(launch.context().allocator) {
    buffer = allocate_buffer(bytes, launch);
  }

  ~DeviceStorage() {
    if (buffer != nullptr) release_buffer(buffer, bytes_, device_, stream_, allocator_);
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

constinit const OarlockServices kServices = {
    .allocate = [](OarlockCall* call, size_t bytes) -> void* {
      allocation_failure = nullptr;
      try {
        return allocate_buffer(bytes, calling_launch(call));
      } catch (...) {
        allocation_failure = std::current_exception();
        return nullptr;
      }
    },
    .release =
        [](OarlockCall* call, void* buffer, size_t bytes) {
          const Launch& launch = calling_launch(call);
          release_buffer(buffer, bytes, launch.device(), launch.context().stream,
                         launch.context().allocator);
        },
    .allows_tf32 = [](const OarlockCall* call) -> int32_t {
      return calling_launch(call).context().allow_tf32;
    }};

void rethrow_allocation_failure() {
  if (allocation_failure) std::rethrow_exception(std::exchange(allocation_failure, nullptr));
}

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
