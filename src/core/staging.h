#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/launch.h"

// When a back end answers "unsupported", the core retries on simpler copies of the operands.
namespace oarlock {

/// Borrows the memory. Undefined for an absent view.
Tensor tensor_of(const Launch& launch, const OarlockView& view);

enum class StagingMode {
  dense,    ///< on the device, with dense operands
  widened,  ///< as `dense`, with float32 for 16-bit floats
  host,     ///< on the CPU, with dense copies
};

/// Makes temporary copies of the operands of one slot, runs it, and copies the results back.
class Staging {
 public:
  Staging(const Launch& launch, StagingMode mode);

  /// A dense stand-in for `x`, of type `wide` if widened. Absent if `x` is undefined.
  OarlockView in(const Tensor& x, std::optional<DType> wide = {});
  OarlockView out(const Tensor& x, std::optional<DType> wide = {});
  OarlockView in_and_out(const Tensor& x);
  OarlockView in(const OarlockView& x) { return in(tensor_of(launch_, x)); }
  OarlockView out(const OarlockView& x) { return out(tensor_of(launch_, x)); }

  template <class Slot, class... Args>
  OarlockStatus run(Slot OarlockBackend::* slot, Args... args) {
    const OarlockStatus status = executor_.try_slot(slot, args...);
    if (status == OARLOCK_OK) write_back();
    return status;
  }

 private:
  DType staged_type(const Tensor& x, std::optional<DType> wide) const;
  void write_back() const;

  const Launch& launch_;
  const StagingMode mode_;
  const Launch executor_;
  std::vector<Tensor> inputs_;
  /// Each output, and the temporary that the slot writes in its place.
  std::vector<std::pair<Tensor, Tensor>> outputs_;
};

constexpr bool is_float32_or_half(OarlockDType dtype) {
  return dtype >= OARLOCK_FLOAT16 && dtype <= OARLOCK_FLOAT32;
}

/// Stages a call that the device does not support on the CPU, and counts it in `host_fallbacks`.
Staging fall_back_to_host(const Launch& launch);

/// Tries dense operands, then `last`. If that fails too, throws an error about `what`.
OarlockStatus retry(const Launch& launch, StagingMode last, const std::string& what,
                    const std::function<OarlockStatus(Staging&)>& call);
/// Every device must do float32 and 16-bit floats itself. Only other types may go to the CPU.
constexpr StagingMode last_resort(bool is_float32_work) {
  return is_float32_work ? StagingMode::widened : StagingMode::host;
}

inline const Launch& launch_of(OarlockCall* call) {
  return *static_cast<FallbackCall*>(call)->launch;
}
/// A dense view with another shape.
OarlockView reshaped(OarlockView dense, const Dims& shape);
/// Uploads as uint8, which every device supports.
void upload_bytes(const Launch& launch, const Tensor& dense_out, const void* host);
/// Such as "reduce (sum) of float32".
std::string describe(const char* slot, OarlockReduce kind, OarlockDType dtype);

}  // namespace oarlock
