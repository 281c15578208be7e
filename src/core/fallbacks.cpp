#include "core/fallbacks.h"

#include "core/fail.h"
#include "core/staging.h"

namespace oarlock {
namespace fallbacks {
namespace {

OarlockStatus upload(OarlockCall* call, const OarlockView* out, const void*) {
  const Launch& launch = launch_of(call);
  fail<UnsupportedError>(launch.name(), "{} does not support {} tensors", launch.device().name(),
                         static_cast<DType>(out->dtype));
}

OarlockStatus fill(OarlockCall* call, const OarlockView* out, OarlockElement value) {
  const Launch& launch = launch_of(call);
  const Tensor target = tensor_of(launch, *out);
  if (target.numel() == 1) return upload_bytes(launch, target, value.bytes), OARLOCK_OK;
  const Tensor element = launch.empty({}, target.dtype());
  upload_bytes(launch, element, value.bytes);
  launch.copy(target, element);
  return OARLOCK_OK;
}

OarlockStatus iota(OarlockCall* call, const OarlockView* out) {
  Staging staging(launch_of(call), StagingMode::host);
  const OarlockView staged = staging.out(*out);
  return staging.run(&OarlockBackend::iota, &staged);
}

OarlockStatus copy(OarlockCall* call, const OarlockView* out, const OarlockView* in) {
  const Launch& launch = launch_of(call);
  const Tensor source = tensor_of(launch, *in);
  const Tensor target = tensor_of(launch, *out);
  if (out->dtype == in->dtype) {
    fail<UnsupportedError>(launch.name(),
                           "{} does not support a copy of {}, which every back end must",
                           launch.device().name(), source.dtype());
  }
  if (const Tensor distinct = without_repeats(source); distinct.numel() < source.numel()) {
    launch.copy(target, launch.copied(distinct, target.dtype()));
    return OARLOCK_OK;
  }
  return retry(launch, StagingMode::host, "this cast", [&](Staging& staging) {
    const OarlockView to = staging.out(target);
    const OarlockView from = staging.in(source);
    return staging.run(&OarlockBackend::copy, &to, &from);
  });
}

OarlockStatus overlay(OarlockCall* call, const OarlockOverlay* args) {
  const Launch& launch = launch_of(call);
  const Tensor out = tensor_of(launch, args->out);
  const Tensor base = tensor_of(launch, args->base.view);
  const Tensor value = tensor_of(launch, args->value);
  base.defined() ? launch.copy(out, base) : launch.fill(out, args->base.fill);
  Dims strides = out.strides();
  int64_t first = 0;
  for (int i = 0; i < out.rank(); ++i) {
    first += args->starts[i] * strides[i];
    strides[i] *= args->steps[i];
  }
  launch.copy(restride(out, value.shape(), strides, first), value);
  return OARLOCK_OK;
}

OarlockStatus map(OarlockCall* call, const OarlockMapArgs* args) {
  constexpr const char* kNames[] = {"add", "sub",  "mul",   "div",  "maximum", "minimum", "exp",
                                    "log", "sqrt", "equal", "same", "greater", "where"};
  const Launch& launch = launch_of(call);
  const auto compute = static_cast<DType>(args->compute);
  const bool compares = args->op >= OARLOCK_EQUAL && args->op <= OARLOCK_GREATER;
  const std::string what = formatted("map ({}) of {}", kNames[args->op], compute);
  return retry(launch, last_resort(compute == DType::float32), what, [&](Staging& staging) {
    OarlockMapArgs staged = *args;
    staged.out = staging.out(tensor_of(launch, args->out), compares ? DType::boolean : compute);
    for (int i = 0; i < 3; ++i) {
      staged.operands[i] =
          staging.in(tensor_of(launch, args->operands[i]), i == 2 ? DType::boolean : compute);
    }
    return staging.run(&OarlockBackend::map, &staged);
  });
}

/// The retry reduces the middle axis of [outer, length, inner].
OarlockStatus reduce(OarlockCall* call, OarlockReduce kind, const OarlockView* out,
                     const OarlockView* in) {
  const Launch& launch = launch_of(call);
  uint32_t axes = 0;
  for (int i = 0; i < in->rank; ++i) axes |= out->shape[i] != in->shape[i] ? 1U << i : 0;
  const Tensor terms = with_axes_together(tensor_of(launch, *in), axes);
  const Dims shape = outer_length_inner(std::span(in->shape, in->rank), axes);
  const StagingMode last = last_resort(is_float32_or_half(in->dtype) &&
                                       out->dtype != OARLOCK_FLOAT64 && out->dtype != OARLOCK_BOOL);
  return retry(launch, last, describe("reduce", kind, in->dtype), [&](Staging& staging) {
    const OarlockView to = reshaped(staging.out(*out), {shape[0], 1, shape[2]});
    const OarlockView from = reshaped(staging.in(terms), shape);
    return staging.run(&OarlockBackend::reduce, kind, &to, &from);
  });
}

OarlockStatus scan(OarlockCall* call, const OarlockScan* args) {
  Staging staging(launch_of(call), StagingMode::host);
  const OarlockScan staged{staging.out(args->out), staging.in(args->factors),
                           staging.in(args->terms), args->first, args->reverse};
  return staging.run(&OarlockBackend::scan, &staged);
}

OarlockStatus gemm(OarlockCall* call, const OarlockGemm* args) {
  const Launch& launch = launch_of(call);
  const std::string what = formatted("gemm of {}", static_cast<DType>(args->out.dtype));
  const StagingMode last = last_resort(is_float32_or_half(args->out.dtype));
  return retry(launch, last, what, [&](Staging& staging) {
    const OarlockGemm staged{staging.out(args->out),
                             staging.in(args->input),
                             staging.in(args->x),
                             staging.in(args->y),
                             args->alpha,
                             args->beta};
    return staging.run(&OarlockBackend::gemm, &staged);
  });
}

}  // namespace
}  // namespace fallbacks

constinit const OarlockBackend kFallbacks = {
    .empty_cache = [](OarlockCall*) { return OARLOCK_OK; },
    .upload = fallbacks::upload,
    // A back end without streams gets the default one.
    .create_stream = [](OarlockCall*, void** stream) { return *stream = nullptr, OARLOCK_OK; },
    .fill = fallbacks::fill,
    .iota = fallbacks::iota,
    .copy = fallbacks::copy,
    .overlay = fallbacks::overlay,
    .map = fallbacks::map,
    .reduce = fallbacks::reduce,
    .scan = fallbacks::scan,
    .resolve = fallbacks::resolve,
    .gather = fallbacks::gather,
    .scatter = fallbacks::scatter,
    .group_by = fallbacks::group_by,
    .expand_offsets = fallbacks::expand_offsets,
    .gemm = fallbacks::gemm,
};

}  // namespace oarlock
