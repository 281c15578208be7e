#include "core/launch.h"

#include <cmath>

#include "common/loop_nest.h"
#include "common/matrix_batch.h"
#include "core/fail.h"
#include "core/waiting.h"
#include "cpu/cpu_backend.h"

namespace oarlock {
namespace {

static_assert(static_cast<int>(DType::float64) == OARLOCK_FLOAT64);

bool can_hold(DType dtype, Scalar value) {
  if (is_float(dtype)) return true;
  const double real = value.real();
  if (!value.is_integer() && !(std::trunc(real) == real && real >= -0x1p63 && real < 0x1p63)) {
    return false;
  }
  if (dtype == DType::int64) return true;
  if (dtype == DType::boolean || dtype == DType::uint8) {
    return real >= 0 && real <= (dtype == DType::boolean ? 1 : 255);
  }
  const double limit = std::ldexp(0.5, 8 * static_cast<int>(size_of(dtype)));
  return real >= -limit && real < limit;
}

constexpr int64_t kFewestRepeats = 4096;

/// Reduces a broadcast input without reading its repeats: the sum of 1000 copies of v is 1000 * v.
/// Returns false if there are no repeats to skip.
bool reduce_distinct(const Launch& launch, OarlockReduce kind, const Tensor& out,
                     const Tensor& in) {
  const bool drops_terms =
      kind == OARLOCK_SUM || kind == OARLOCK_MEAN || kind == OARLOCK_MAX || kind == OARLOCK_MIN;
  uint32_t whole_axes = 0;
  for (int i = 0; i < in.rank(); ++i)
    whole_axes |= out.shape()[i] == 1 && !drops_terms ? 1U << i : 0;
  const Tensor distinct = without_repeats(in, whole_axes);
  if (distinct.numel() == in.numel()) return false;
  Dims shape = distinct.shape();
  int64_t repeats = 1;
  for (int i = 0; i < in.rank(); ++i) {
    if (out.shape()[i] != 1) continue;
    repeats *= in.shape()[i] / shape[i];
    shape[i] = 1;
  }
  const bool scales = kind == OARLOCK_SUM && repeats > 1;
  const Tensor partial = launch.empty(shape, scales && is_float(out.dtype())
                                                 ? compute_type(promote(out.dtype(), in.dtype()))
                                                 : out.dtype());
  launch.reduce(kind, partial, distinct);
  scales ? launch.map(OARLOCK_MUL, out, partial, launch.full({}, repeats, DType::int64))
         : launch.copy(out, partial);
  return true;
}

}  // namespace

OarlockElement element_of(const char* name, const char* argument, Scalar value, DType dtype) {
  OarlockElement element{};
  if (value.is_integer() && value.integer() == 0) return element;
  if (!can_hold(dtype, value)) {
    fail<ValueError>(name, "{} is {}, which {} cannot hold", argument, value, dtype);
  }
  int64_t integer = value.integer();
  double real = value.real();
  const OarlockView out{element.bytes, 0, static_cast<OarlockDType>(dtype), 0, {}, {}};
  const OarlockView in = value.is_integer() ? OarlockView{&integer, 0, OARLOCK_INT64, 0, {}, {}}
                                            : OarlockView{&real, 0, OARLOCK_FLOAT64, 0, {}, {}};
  Launch(name).run(&OarlockBackend::copy, &out, &in);
  return element;
}

void Launch::check_context() const {
  if (context_.max_threads < 0) {
    fail<ValueError>(name_, "max_threads must not be negative, but it is {}", context_.max_threads);
  }
  if (context_.stream.device() != device_) {
    fail<ValueError>(name_, "the stream is on {}, but the tensors are on {}",
                     context_.stream.device().name(), device_.name());
  }
}

void Launch::refuse(OarlockStatus status, const OarlockCall& call) const {
  if (status == OARLOCK_OUT_OF_MEMORY) {
    rethrow_allocation_failure();
    fail<MemoryError>(name_, "{} has no memory left to work in", device_.name());
  }
  if (status == OARLOCK_BAD_INDEX) fail<IndexError>(name_, "an index changed during the call");
  if (status == OARLOCK_UNSUPPORTED) {
    fail<UnsupportedError>(name_, "{} does not support this call", device_.name());
  }
  fail<DeviceError>(name_, "{} failed with code {}: {}", device_.name(), call.vendor_code,
                    call.vendor_text != nullptr ? call.vendor_text : "no text");
}

uint64_t Launch::capture() const {
  uint64_t capture = 0;
  if (queues_checks()) run(&OarlockBackend::capture_of, &capture);
  return capture;
}

void Launch::synchronize() const {
  run(&OarlockBackend::synchronize);
  raise_deferred_fault(*this);
}

OarlockFused Launch::find_fused(const char* kernel) const {
  const auto find = backend_of(device_).find_fused;
  return find != nullptr ? find(kernel) : nullptr;
}

bool Launch::run_fused(const char* kernel, const void* args) const {
  const OarlockFused fused = find_fused(kernel);
  if (fused == nullptr) return false;
  OarlockCall call = call_on(device_, context_, this);
  const OarlockStatus status = fused(&call, args);
  if (status != OARLOCK_OK && status != OARLOCK_UNSUPPORTED) refuse(status, call);
  return status == OARLOCK_OK;
}

void Launch::in_parallel(int64_t count, const std::function<void(int64_t)>& body) const {
  cpu::for_each_task(call_on(device_, context_), count, body);
}

Tensor Launch::empty(const Dims& shape, DType dtype) const {
  const int64_t count = checked_count(name_, shape, dtype);
  const int64_t bytes = count * size_of(dtype);
  std::shared_ptr<Storage> storage = allocate_storage(bytes, *this);
  if (storage == nullptr) {
    fail<MemoryError>(name_, "{} has no room for {} bytes ({} {})", device_.name(), bytes, dtype,
                      shape);
  }
  return TensorAccess::make(std::move(storage), device_, dtype, shape, dense_strides(shape), count);
}

Tensor Launch::empty_like(const Tensor& model, DType dtype) const {
  OarlockView view = view_of(model);
  backends::lay_out_like(view, view_of(model));
  return restride(empty(model.shape(), dtype), model.shape(),
                  std::span<const int64_t>(view.strides, view.rank));
}

Tensor Launch::full(const Dims& shape, Scalar value, DType dtype) const {
  Tensor out = empty(shape, dtype);
  fill(out, element_of(name_, "the value", value, dtype));
  return out;
}

Tensor Launch::iota(const Dims& shape, DType dtype) const {
  Tensor out = empty(shape, dtype);
  const OarlockView view = view_of(out);
  if (out.numel() > 0) run(&OarlockBackend::iota, &view);
  return out;
}

Tensor Launch::copied(const Tensor& x, DType dtype) const {
  Tensor out = empty(x.shape(), dtype);
  copy(out, x);
  return out;
}

Tensor Launch::dense(const Tensor& x, DType dtype) const {
  return x.dtype() == dtype && x.is_dense() ? x : copied(x, dtype);
}

Tensor Launch::reshaped(const Tensor& x, const Dims& shape) const {
  Tensor view = try_reshape(x, shape);
  return view.defined() ? view : try_reshape(copied(x, x.dtype()), shape);
}

void Launch::fill(const Tensor& out, OarlockElement value) const {
  const OarlockView view = view_of(out);
  if (out.numel() > 0) run(&OarlockBackend::fill, &view, value);
}

void Launch::copy(const Tensor& out, const Tensor& in) const {
  const OarlockView to = view_of(out);
  const OarlockView from = view_of(in, out.shape());
  if (out.numel() > 0) run(&OarlockBackend::copy, &to, &from);
}

void Launch::map(OarlockMap op, const Tensor& out, const Tensor& a, const Tensor& b,
                 const Tensor& condition) const {
  const DType operands = b.defined() ? promote(a.dtype(), b.dtype()) : a.dtype();
  const DType compute = compute_type(promote(out.dtype(), operands));
  const Dims& shape = out.shape();
  const OarlockMapArgs args{op,
                            static_cast<OarlockDType>(compute),
                            view_of(out),
                            {view_of(a, shape), view_of(b, shape), view_of(condition, shape)}};
  if (out.numel() > 0) run(&OarlockBackend::map, &args);
}

void Launch::scaled_exp(const Tensor& out, const Tensor& x, const Tensor& shift,
                        const Tensor& scale) const {
  const OarlockMapArgs args{OARLOCK_EXP,
                            static_cast<OarlockDType>(out.dtype()),
                            view_of(out),
                            {view_of(x), view_of(shift), view_of(scale)}};
  if (out.numel() > 0 && !run_fused(cpu::kScaledExp, &args)) refuse(OARLOCK_UNSUPPORTED, {});
}

void Launch::reduce(OarlockReduce kind, const Tensor& out, const Tensor& in) const {
  const bool only_copies = out.numel() == in.numel() && kind < OARLOCK_ARGMAX;
  if (only_copies) return copy(out, in);
  if (in.numel() >= kFewestRepeats && reduce_distinct(*this, kind, out, in)) return;
  const OarlockView to = view_of(out);
  const OarlockView from = view_of(in);
  run(&OarlockBackend::reduce, kind, &to, &from);
}

void Launch::gemm(const OarlockGemm& args) const {
  if (args.out.rank == 2) return run(&OarlockBackend::gemm, &args);
  if (run_fused("batched_gemm", &args)) return;
  const backends::MatrixBatch batch(args);
  for (int64_t i = 0; i < batch.loops.count(); ++i) gemm(batch.member(i));
}

void Launch::upload(const Tensor& dense_out, const void* host) const {
  const OarlockView view = view_of(dense_out);
  if (dense_out.numel() > 0) run(&OarlockBackend::upload, &view, host);
}

void Launch::download(void* host, DType dtype, const Tensor& in) const {
  if (in.numel() == 0) return;
  if (!device_.is_cpu() && in.dtype() != dtype) {
    // The device may not have the type that is wanted.
    const Launch cpu(name_);
    const Tensor unconverted = cpu.empty(in.shape(), in.dtype());
    download(unconverted.data(), in.dtype(), in);
    return cpu.copy(Tensor::wrap(host, dtype, in.shape()), unconverted);
  }
  const Tensor source = dense(in, dtype);
  const OarlockView view = view_of(source);
  run(&OarlockBackend::download, host, &view);
  raise_deferred_fault(*this);
}

Tensor Launch::on_host(const Tensor& in, DType dtype) const {
  Tensor host = Launch(name_).empty(in.shape(), dtype);
  download(host.data(), dtype, in);
  return host;
}

std::vector<int64_t> Launch::download_integers(const Tensor& in) const {
  // Through a tensor, so that a huge broadcast input throws `MemoryError`, not `bad_alloc`.
  const Tensor host = on_host(in, DType::int64);
  const auto* values = static_cast<const int64_t*>(host.data());
  return {values, values + in.numel()};
}

bool Launch::are_equal(const Tensor& a, const Tensor& b) const {
  if (a.shape() != b.shape() || a.device() != b.device()) return false;
  if (a.numel() == 0) return true;
  const Tensor matches = empty(a.shape(), DType::boolean);
  map(OARLOCK_EQUAL, matches, a, b);
  const Tensor all_match = empty(Dims::filled(a.rank(), 1), DType::boolean);
  reduce(OARLOCK_MIN, all_match, matches);
  return download_integers(all_match)[0] != 0;
}

}  // namespace oarlock
