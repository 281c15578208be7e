#include "cuda/queue.h"

#include <dlfcn.h>

#include <atomic>
#include <map>
#include <mutex>

namespace oarlock::cuda {
namespace {

constexpr int kMaxDevices = 64;
constexpr size_t kScratchAlignment = 256;
/// Past any device's memory. The driver may call a larger request invalid rather than too large.
constexpr size_t kMaxBytes = size_t{1} << 42;

/// A pool of our own, because keeping freed memory is a setting that others may not want.
struct Pool {
  explicit Pool(int device) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    check(cudaMemPoolCreate(&handle, &properties), "cudaMemPoolCreate");
    uint64_t kept = UINT64_MAX;
    check(cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold, &kept),
          "cudaMemPoolSetAttribute");
  }

  cudaMemPool_t handle = nullptr;
  std::mutex mutex;
  /// A graph may free only the blocks that it allocated. Others wait until the capture is over.
  std::map<void*, uint64_t> capture_of_block;
  std::multimap<cudaStream_t, void*> postponed;
};

struct DeviceState {
  std::atomic<bool> is_in_use;
  std::once_flag has_pool;
  /// Leaked, because tensors may be released after static destructors have run.
  Pool* pool;
};

DeviceState states[kMaxDevices];
/// Null under a core older than version 1.1 of the interface.
std::atomic<const OarlockServices*> core_services;

template <class Argument>
auto find_in_driver(const char* name) {
  void* file = dlopen(OARLOCK_CUDA_DRIVER, RTLD_NOW | RTLD_LOCAL);
  void* function = file != nullptr ? dlsym(file, name) : nullptr;
  if (function == nullptr) check(cudaErrorInsufficientDriver, name);
  return reinterpret_cast<int (*)(Argument)>(function);
}

/// For restoring the caller's context. The run-time API cannot restore having none:
/// cudaSetDevice(0) would create one.
struct Driver {
  int (*get_context)(void**) = find_in_driver<void**>("cuCtxGetCurrent");
  int (*set_context)(void*) = find_in_driver<void*>("cuCtxSetCurrent");
};

const Driver& driver() {
  static const Driver kDriver;
  return kDriver;
}

Pool& pool_of(int device) {
  DeviceState& state = states[device];
  std::call_once(state.has_pool, [&] { state.pool = new Pool(device); });
  return *state.pool;
}

}  // namespace

void ignore_error(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
}

void check(cudaError_t error, const char* function) {
  if (error == cudaSuccess) return;
  ignore_error(error);
  if (error == cudaErrorMemoryAllocation) throw Failure{OARLOCK_OUT_OF_MEMORY};
  throw Failure{OARLOCK_VENDOR_ERROR, error,
                std::string(function) + ": " + cudaGetErrorString(error)};
}

int32_t device_count() {
  static const int kCount = [] {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    ignore_error(error);
    return error == cudaSuccess ? std::min(count, kMaxDevices) : 0;
  }();
  return kCount;
}

bool is_in_use(int device) { return states[device].is_in_use.load(); }

void attach(const OarlockServices* services) { core_services = services; }

Queue::Queue(OarlockCall& call) : call(call), stream(static_cast<cudaStream_t>(call.stream)) {
  int device = 0;
  void* context = nullptr;
  check(cudaGetDevice(&device), "cudaGetDevice");
  driver().get_context(&context);
  // A thread has no context until it sets a device, and cuBLASLt needs one.
  if (context == nullptr || device != call.device) {
    check(cudaSetDevice(call.device), "cudaSetDevice");
    // No context implies device 0, so for that device there is nothing to restore.
    if (context != nullptr || call.device != 0) outer_context_ = context;
  }
  if (!is_in_use(call.device)) states[call.device].is_in_use = true;
  ignore_error(cudaThreadExchangeStreamCaptureMode(&other_mode_));
}

Queue::~Queue() {
  ignore_error(cudaThreadExchangeStreamCaptureMode(&other_mode_));
  if (outer_context_) driver().set_context(*outer_context_);
}

bool Queue::allows_tf32() const {
  const OarlockServices* services = core_services;
  return services != nullptr && services->allows_tf32(&call) != 0;
}

uint64_t Queue::capture() const {
  if (stream == nullptr) return 0;  // the default stream cannot be captured
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  // `release` calls this and must not throw. A bad stream fails at its next use anyway.
  ignore_error(cudaStreamGetCaptureInfo(stream, &status, &id));
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
}

void Queue::synchronize() const {
  if (capture() != 0) {
    throw Failure{OARLOCK_VENDOR_ERROR, cudaErrorStreamCaptureUnsupported,
                  "this call must wait for the device, which it cannot while a graph is being "
                  "captured; give sizes, and build plans from offsets beforehand"};
  }
  check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
}

void* Queue::allocate(size_t bytes) const {
  if (bytes > kMaxBytes) throw Failure{OARLOCK_OUT_OF_MEMORY};
  void* buffer = nullptr;
  Pool& pool = pool_of(device());
  check(cudaMallocFromPoolAsync(&buffer, bytes, pool.handle, stream), "cudaMallocFromPoolAsync");
  if (const uint64_t graph = capture(); graph != 0) {
    const std::lock_guard lock(pool.mutex);
    pool.capture_of_block[buffer] = graph;
  }
  return buffer;
}

void Queue::release(void* buffer) const {
  const uint64_t graph = capture();
  Pool& pool = pool_of(device());
  const std::lock_guard lock(pool.mutex);
  const auto owner = pool.capture_of_block.extract(buffer);
  if (graph == 0) {
    while (const auto block = pool.postponed.extract(stream)) {
      ignore_error(cudaFreeAsync(block.mapped(), stream));
    }
  } else if (owner.empty() || owner.mapped() != graph) {
    pool.postponed.emplace(stream, buffer);
    return;
  }
  ignore_error(cudaFreeAsync(buffer, stream));
}

void Queue::empty_cache() const {
  Pool& pool = pool_of(device());
  std::unique_lock lock(pool.mutex);
  const auto postponed = std::exchange(pool.postponed, {});
  lock.unlock();
  // The pool keeps whatever queued work has yet to free.
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  for (const auto& block : postponed) ignore_error(cudaFreeAsync(block.second, stream));
  synchronize();
  check(cudaMemPoolTrimTo(pool.handle, 0), "cudaMemPoolTrimTo");
}

Scratch::Scratch(const Queue& queue, int64_t count, int64_t element_bytes) : queue_(&queue) {
  if (count == 0) return;
  if (count > static_cast<int64_t>(kMaxBytes) / element_bytes) {
    throw Failure{OARLOCK_OUT_OF_MEMORY};
  }
  const OarlockServices* services = core_services;
  const auto acquire = [&](size_t bytes) {
    buffer_ = services != nullptr ? services->allocate(&queue.call, bytes) : queue.allocate(bytes);
    if (buffer_ == nullptr) throw Failure{OARLOCK_OUT_OF_MEMORY};
    bytes_ = bytes;
    return -reinterpret_cast<uintptr_t>(buffer_) % kScratchAlignment;
  };
  size_t gap = acquire(count * element_bytes);
  if (gap != 0) {  // a caller's allocator promises no alignment
    services != nullptr ? services->release(&queue.call, buffer_, bytes_) : queue.release(buffer_);
    gap = acquire(count * element_bytes + kScratchAlignment);
  }
  parts_[0] = static_cast<char*>(buffer_) + gap;
}

Scratch::Scratch(const Queue& queue, std::initializer_list<int64_t> part_bytes) {
  int64_t units = 0;
  for (const int64_t bytes : part_bytes) units += ceil_div(bytes, kScratchAlignment);
  *this = Scratch(queue, units, kScratchAlignment);
  char* next = get();
  for (size_t part = 0; const int64_t bytes : part_bytes) {
    parts_.at(part++) = bytes > 0 ? next : nullptr;
    next += ceil_div(bytes, kScratchAlignment) * kScratchAlignment;
  }
}

Scratch::~Scratch() {
  if (buffer_ == nullptr) return;
  const OarlockServices* services = core_services;
  services != nullptr ? services->release(&queue_->call, buffer_, bytes_)
                      : queue_->release(buffer_);
}

void Scratch::swap(Scratch& other) noexcept {
  std::swap(queue_, other.queue_);
  std::swap(buffer_, other.buffer_);
  std::swap(parts_, other.parts_);
  std::swap(bytes_, other.bytes_);
}

void set_bytes(const Queue& queue, void* data, int byte, int64_t count) {
  check(cudaMemsetAsync(data, byte, count, queue.stream), "cudaMemsetAsync");
}

}  // namespace oarlock::cuda
