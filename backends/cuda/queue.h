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
/// For clean-up, which has no one to tell. The error must not be left for the caller's next check.
void overlook(cudaError_t error);

int32_t device_count();
/// Whether any call has run on the device. Until then it has no context of ours to wait for.
bool is_in_use(int device);
void attach(const OarlockServices* services);

/// One call's stream. While it lives, its device is the thread's current one, and the thread may
/// make the calls that CUDA otherwise forbids while any thread is capturing a graph.
class Queue {
 public:
  explicit Queue(OarlockCall& call);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  int device() const { return call.device; }
  bool allows_tf32() const;
  /// 0 unless the stream is being captured.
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

/// Memory that a call works in, aligned to 256 bytes. It is given back in stream order, so queued
/// work may outlive it.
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

/// Queues the setting of every byte.
void set_bytes(const Queue& queue, void* data, int byte, int64_t count);

}  // namespace oarlock::cuda
