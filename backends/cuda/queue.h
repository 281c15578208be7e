#pragma once

#include <cuda_runtime.h>

#include <array>
#include <initializer_list>
#include <optional>

#include "common/loop_nest.h"
#include "common/slots.h"

namespace oarlock::cuda {

using namespace backends;

void check(cudaError_t error, const char* function);
/// For clean-up code. It clears the error, or the caller's next cudaGetLastError would see it.
void ignore_error(cudaError_t error);

int32_t device_count();
/// Whether any call has run on the device. Until then it has no context of ours to wait for.
bool is_in_use(int device);
void attach(const OarlockServices* services);

/// One call's stream, and a guard that makes its device current. It also relaxes this thread's
/// capture mode, so that a stream capture elsewhere does not forbid our CUDA calls.
class Queue {
 public:
  explicit Queue(OarlockCall& call);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  int device() const { return call.device; }
  bool allows_tf32() const;
  /// An id of the stream capture in progress, or 0.
  uint64_t capture() const;
  void synchronize() const;

  /// From the back end's own pool, in stream order.
  void* allocate(size_t bytes) const;
  void release(void* buffer) const;
  void empty_cache() const;

  OarlockCall& call;
  const cudaStream_t stream;  // NOLINT(misc-misplaced-const)

 private:
  /// The driver's context to go back to, which may be null.
  std::optional<void*> outer_context_;
  cudaStreamCaptureMode other_mode_ = cudaStreamCaptureModeRelaxed;
};

/// A call's workspace, aligned to 256 bytes. It is freed in stream order, so it may be destroyed
/// while kernels that use it are still queued.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Queue& queue, int64_t count, int64_t element_bytes);
  /// One allocation, cut into parts of these many bytes. Each is aligned, or null if it is empty.
  Scratch(const Queue& queue, std::initializer_list<int64_t> part_bytes);
  Scratch(Scratch&& other) noexcept { swap(other); }
  Scratch& operator=(Scratch&& other) noexcept { return swap(other), *this; }
  ~Scratch();

  template <class T = char>
  T* get(int part = 0) const {
    return static_cast<T*>(parts_[part]);
  }

 private:
  void swap(Scratch& other) noexcept;

  const Queue* queue_ = nullptr;
  void* buffer_ = nullptr;
  std::array<void*, 6> parts_{};
  size_t bytes_ = 0;
};

/// cudaMemsetAsync, checked.
void set_bytes(const Queue& queue, void* data, int byte, int64_t count);

}  // namespace oarlock::cuda
