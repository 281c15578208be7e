#include "core/staging.h"

#include "core/fail.h"
#include "oarlock/runtime.h"

namespace oarlock {
namespace {

thread_local int64_t host_fallback_count = 0;

}  // namespace

int64_t host_fallbacks() { return host_fallback_count; }

Staging::Staging(const Launch& launch, StagingMode mode)
    : launch_(launch),
      mode_(mode),
      executor_(mode == StagingMode::host ? Launch(launch.name()) : launch) {}

DType Staging::staged_type(const Tensor& x, std::optional<DType> wide) const {
  if (mode_ != StagingMode::widened) return x.dtype();
  return wide.value_or(is_float(x.dtype()) ? compute_type(x.dtype()) : x.dtype());
}

OarlockView Staging::in(const Tensor& x, std::optional<DType> wide) {
  if (!x.defined()) return {};
  if (mode_ == StagingMode::host) {
    inputs_.push_back(launch_.on_host(x, x.dtype()));
  } else {
    inputs_.push_back(launch_.dense(x, staged_type(x, wide)));
  }
  return reshaped(view_of(inputs_.back()), x.shape());
}

OarlockView Staging::out(const Tensor& x, std::optional<DType> wide) {
  if (!x.defined()) return {};
  const DType dtype = staged_type(x, wide);
  const bool is_usable = mode_ != StagingMode::host && x.is_dense() && x.dtype() == dtype;
  outputs_.emplace_back(x, is_usable ? x : executor_.empty(x.shape(), dtype));
  return reshaped(view_of(outputs_.back().second), x.shape());
}

OarlockView Staging::in_and_out(const Tensor& x) {
  const OarlockView view = in(x);
  outputs_.emplace_back(x, inputs_.back());
  return view;
}

void Staging::write_back() const {
  for (auto [target, result] : outputs_) {
    if (mode_ == StagingMode::host) {
      const Tensor dense =
          target.is_dense() ? target : launch_.empty(target.shape(), target.dtype());
      upload_bytes(launch_, dense, result.data());
      result = dense;
    }
    if (!is_same_view(target, result)) launch_.copy(target, result);
  }
}

Staging fall_back_to_host(const Launch& launch) {
  ++host_fallback_count;
  return {launch, StagingMode::host};
}

OarlockStatus retry(const Launch& launch, StagingMode last, const std::string& what,
                    const std::function<OarlockStatus(Staging&)>& call) {
  for (const StagingMode mode : {StagingMode::dense, last}) {
    Staging staging = mode == StagingMode::host ? fall_back_to_host(launch) : Staging(launch, mode);
    const OarlockStatus status = call(staging);
    if (status != OARLOCK_UNSUPPORTED) return status;
  }
  fail<UnsupportedError>(launch.name(), "{} does not support {}", launch.device().name(), what);
}

Tensor tensor_of(const Launch& launch, const OarlockView& view) {
  if (view.buffer == nullptr) return {};
  const auto dtype = static_cast<DType>(view.dtype);
  const Tensor whole = Tensor::wrap(view.buffer, dtype, {}, {.device = launch.device()});
  return restride(whole, std::span(view.shape, view.rank), std::span(view.strides, view.rank),
                  view.offset / size_of(dtype));
}

OarlockView reshaped(OarlockView dense, const Dims& shape) {
  dense.rank = shape.size();
  std::ranges::copy(shape, dense.shape);
  std::ranges::copy(dense_strides(shape), dense.strides);
  return dense;
}

void upload_bytes(const Launch& launch, const Tensor& dense_out, const void* host) {
  OarlockView bytes =
      reshaped(view_of(dense_out), {dense_out.numel() * size_of(dense_out.dtype())});
  bytes.dtype = OARLOCK_UINT8;
  launch.run(&OarlockBackend::upload, &bytes, host);
}

std::string describe(const char* slot, OarlockReduce kind, OarlockDType dtype) {
  constexpr const char* kNames[] = {"assign", "sum",       "mean",   "prod",  "max",
                                    "min",    "logsumexp", "argmax", "argmin"};
  return formatted("{} ({}) of {}", slot, kNames[kind], static_cast<DType>(dtype));
}

}  // namespace oarlock
