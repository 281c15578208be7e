#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "oarlock/export.h"

namespace oarlock {

/// Where a tensor lives. The default is the CPU.
class OARLOCK_API Device {
 public:
  constexpr Device() = default;
  /// From "cpu", "opencl:1", or "opencl" for "opencl:0". Throws `ValueError` if there is none.
  explicit Device(std::string_view name);

  constexpr bool is_cpu() const { return backend_ == 0; }
  /// The place of the device's back end among those loaded.
  constexpr int backend() const { return backend_; }
  constexpr int ordinal() const { return ordinal_; }
  std::string name() const;

  friend constexpr bool operator==(Device, Device) = default;

 private:
  int backend_ = 0;
  int ordinal_ = 0;
};

/// A queue of work on one device. Work on the CPU is complete when its call returns.
class OARLOCK_API Stream {
 public:
  /// Stands for the default stream of whichever device a call runs on.
  Stream() = default;
  static Stream create(Device device);
  /// Uses the caller's own stream, which must outlive the tensors and plans that are made on it.
  /// They keep `owner` for that long.
  static Stream borrow(Device device, void* handle, std::shared_ptr<void> owner = {});

  bool is_default() const { return state_ == nullptr; }
  Device device() const { return state_ ? state_->device : Device(); }
  void* handle() const { return state_ ? state_->handle : nullptr; }
  void synchronize() const;

 private:
  struct State {
    Device device;
    void* handle;
    std::shared_ptr<void> owner;
  };
  std::shared_ptr<const State> state_;
};

/// Supplies the memory of results and of temporary tensors. It must outlive them.
class OARLOCK_API Allocator {
 public:
  virtual ~Allocator() = default;
  /// Returns null when there is no memory. Anything that it throws reaches the operator's caller.
  virtual void* allocate(size_t bytes, Device device, const Stream& stream) = 0;
  virtual void deallocate(void* buffer, size_t bytes, Device device) noexcept = 0;
  /// Whether it lasts as long as the process, so that what plans build on first need may use it.
  virtual bool is_permanent() const { return false; }
};

/// Runs `work(data)` on up to `threads` of the caller's threads, this one among them, and returns
/// when all have finished. It lends a host program's pool, so that two pools do not compete.
using ThreadTeam = void (*)(void (*work)(void*), void* data, int threads);

/// How one call runs. Only `allow_tf32` changes the bits of its result.
struct Context {
  Stream stream{};
  /// At most this many CPU threads; 0 means `num_threads()`.
  int max_threads = 0;
  Allocator* allocator = nullptr;
  ThreadTeam team = nullptr;
  /// Lets a GPU round the float32 operands of `addmm` to 10 bits of fraction.
  bool allow_tf32 = false;
};

}  // namespace oarlock
