#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/launch.h"

// The simpler forms in which the core tries again what a back end has refused.
namespace oarlock {

enum class Way {
  dense,    ///< on the device, with dense operands
  widened,  ///< as `dense`, with float32 for 16-bit floats
  host,     ///< on the CPU, with dense copies
};

/// Stages the operands of one slot in one way, runs it, and puts its results where they belong.
class Attempt {
 public:
  Attempt(const Launch& launch, Way way);

  /// A dense stand-in for `x`; absent if that is undefined. Widening gives it the type `wide`.
  OarlockView in(const Tensor& x, std::optional<DType> wide = {});
  OarlockView out(const Tensor& x, std::optional<DType> wide = {});
  OarlockView in_and_out(const Tensor& x);

  template <class Slot, class... Args>
  OarlockStatus run(Slot OarlockBackend::* slot, Args... args) {
    const OarlockStatus status = worker_.offer(slot, args...);
    if (status == OARLOCK_OK) write_back();
    return status;
  }

 private:
  DType staged_type(const Tensor& x, std::optional<DType> wide) const;
  void write_back() const;

  const Launch& launch_;
  const Way way_;
  const Launch worker_;
  std::vector<Tensor> inputs_;
  /// Each with its stand-in.
  std::vector<std::pair<Tensor, Tensor>> outputs_;
};

constexpr bool is_single_or_less(OarlockDType dtype) {
  return dtype >= OARLOCK_FLOAT16 && dtype <= OARLOCK_FLOAT32;
}

/// An attempt on the CPU at a call that the device has refused. `host_fallbacks` counts these.
Attempt leave_device(const Launch& launch);

/// Tries dense operands, then `last`. If that fails too, throws an error about `what`.
OarlockStatus retry(const Launch& launch, Way last, const std::string& what,
                    const std::function<OarlockStatus(Attempt&)>& call);
/// Float32 arithmetic is what a device is for, so only other work ever leaves it.
constexpr Way last_resort(bool is_float32_work) {
  return is_float32_work ? Way::widened : Way::host;
}

inline const Launch& launch_of(OarlockCall* call) {
  return *static_cast<FallbackCall*>(call)->launch;
}
/// Borrows the memory. Undefined for an absent view.
Tensor tensor_of(const Launch& launch, const OarlockView& view);
/// A dense view with another shape.
OarlockView reshaped(OarlockView dense, const Dims& shape);
/// As bytes, which no device refuses.
void upload_bytes(const Launch& launch, const Tensor& dense_out, const void* host);
/// Such as "reduce (sum) of float32".
std::string describe(const char* slot, OarlockReduce kind, OarlockDType dtype);

}  // namespace oarlock
