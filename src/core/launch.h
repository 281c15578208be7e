#pragma once

#include "core/backends.h"
#include "core/fallbacks.h"
#include "core/layout.h"

namespace oarlock {

/// The bytes of `value` as a `dtype`. Throws `ValueError` if an integer type cannot hold it.
OarlockElement element_of(const char* name, const char* argument, Scalar value, DType dtype);

/// One call's handle on its back end: allocation and the primitives on tensors, with statuses
/// turned into exceptions. The helpers do nothing for an empty output.
class Launch {
 public:
  Launch(const char* name, Device device, const Context& context)
      : name_(name), device_(device), context_(context) {
    if (!context.stream.is_default() || context.max_threads < 0) check_context();
  }
  Launch(const char*, Device, Context&&) = delete;
  /// On the default stream, and by default on the CPU.
  explicit Launch(const char* name, Device device = {}) : Launch(name, device, kDefaultContext) {}

  const char* name() const { return name_; }
  Device device() const { return device_; }
  const Context& context() const { return context_; }

  /// Whether the device checks indices in its stream, with no need for the host to wait.
  bool queues_checks() const {
    return !device_.is_cpu() && backend_of(device_).await_checks != nullptr;
  }
  /// Whether an index error is deferred to `check_errors`: if `asked`, or during stream capture.
  bool defers(bool asked) const { return queues_checks() && (asked || capture() != 0); }
  /// The id of the graph into which the stream is being captured, or 0.
  uint64_t capture() const;
  /// Waits for the stream, and throws any error that was deferred.
  void synchronize() const;

  /// Calls the slot, with no fallback. A null slot is "unsupported". Throws if the device fails.
  template <class Slot, class... Args>
  [[nodiscard]] OarlockStatus try_slot(Slot OarlockBackend::* slot, Args... args) const {
    const Slot function = backend_of(device_).*slot;
    if (function == nullptr) return OARLOCK_UNSUPPORTED;
    OarlockCall call = call_on(device_, context_, this);
    const OarlockStatus status = function(&call, args...);
    if (status != OARLOCK_OK && status != OARLOCK_BAD_INDEX && status != OARLOCK_UNSUPPORTED) {
      refuse(status, call);
    }
    return status;
  }

  /// Calls the slot, or else its fallback. Returns false if it met a bad index.
  template <class Slot, class... Args>
  [[nodiscard]] bool run_indexed(Slot OarlockBackend::* slot, Args... args) const {
    OarlockStatus status = try_slot(slot, args...);
    if (status == OARLOCK_UNSUPPORTED) [[unlikely]] {
      FallbackCall call{{}, this};
      if (kFallbacks.*slot != nullptr) status = (kFallbacks.*slot)(&call, args...);
      if (status == OARLOCK_UNSUPPORTED) refuse(status, call);
    }
    return status == OARLOCK_OK;
  }

  template <class Slot, class... Args>
  void run(Slot OarlockBackend::* slot, Args... args) const {
    if (!run_indexed(slot, args...)) refuse(OARLOCK_BAD_INDEX, {});
  }

  bool has_fused(const char* kernel) const { return find_fused(kernel) != nullptr; }
  /// Returns false if the back end has no such kernel, or none for these arguments.
  [[nodiscard]] bool run_fused(const char* kernel, const void* args) const;

  /// Calls `body(i)` for each i < `count` on the CPU's threads. Nested calls are single-threaded.
  void in_parallel(int64_t count, const std::function<void(int64_t)>& body) const;

  Tensor empty(const Dims& shape, DType dtype) const;
  /// Contiguous, with its axes in the same memory order as those of `model`.
  Tensor empty_like(const Tensor& model, DType dtype) const;
  Tensor full(const Dims& shape, Scalar value, DType dtype) const;
  Tensor iota(const Dims& shape, DType dtype) const;
  /// A dense copy.
  Tensor copied(const Tensor& x, DType dtype) const;
  /// `x` itself if it is dense and of that type, or else a copy.
  Tensor dense(const Tensor& x, DType dtype) const;
  /// A view if there is one, or else a copy.
  Tensor reshaped(const Tensor& x, const Dims& shape) const;

  void fill(const Tensor& out, OarlockElement value) const;
  /// Inputs broadcast to `out`, and may have any type.
  void copy(const Tensor& out, const Tensor& in) const;
  void map(OarlockMap op, const Tensor& out, const Tensor& a, const Tensor& b = {},
           const Tensor& condition = {}) const;
  /// exp(x - shift) * scale, for the CPU alone.
  void scaled_exp(const Tensor& out, const Tensor& x, const Tensor& shift,
                  const Tensor& scale) const;
  /// Over the axes on which `out`, of the same rank, has size 1. `in` is not empty.
  void reduce(OarlockReduce kind, const Tensor& out, const Tensor& in) const;
  /// The views may have the same leading batch axes.
  void gemm(const OarlockGemm& args) const;

  void upload(const Tensor& dense_out, const void* host) const;
  void download(void* host, DType dtype, const Tensor& in) const;
  /// These three wait for the device. The first gives a dense copy on the CPU.
  Tensor on_host(const Tensor& in, DType dtype) const;
  std::vector<int64_t> download_integers(const Tensor& in) const;
  bool are_equal(const Tensor& a, const Tensor& b) const;

  /// Throws the exception for a status.
  [[noreturn]] void refuse(OarlockStatus status, const OarlockCall& call) const;

 private:
  static inline const Context kDefaultContext{};

  void check_context() const;
  OarlockFused find_fused(const char* kernel) const;

  const char* name_;
  Device device_;
  const Context& context_;
};

}  // namespace oarlock
