#include <utility>

#include "core/fail.h"
#include "core/waiting.h"
#include "ops/checks.h"
#include "ops/operator.h"

namespace oarlock::ops {
namespace {

thread_local Interceptor* current_interceptor = nullptr;

std::vector<const Operator*>& registry() {
  static std::vector<const Operator*> operators;
  return operators;
}

void check_out(const Launch& launch, const Tensor& out, const Signature& result) {
  const char* name = launch.name();
  if (out.dtype() != result.dtype) {
    fail<TypeError>(name, "out is {}, but the result is {}", out.dtype(), result.dtype);
  }
  if (out.shape() != result.shape) {
    fail<ValueError>(name, "out has shape {}, but the result has {}", out.shape(), result.shape);
  }
  if (out.device() != launch.device()) {
    fail<ValueError>(name, "out is on {}, but the inputs are on {}", out.device().name(),
                     launch.device().name());
  }
  if (TensorAccess::storage(out).read_only) fail<ValueError>(name, "out is read-only");
  if (may_overlap_itself(out)) {
    fail<ValueError>(name, "the elements of out overlap: its shape is {} and its strides are {}",
                     out.shape(), out.strides());
  }
}

void lower_into(const Call& call, const Launch& launch, const Tensor& out) {
  unsigned same = 0;
  unsigned clashing = 0;
  for (int i = 0; i < kMaxInputs; ++i) {
    if (call.inputs[i] == nullptr || !may_overlap(call[i], out)) continue;
    const bool allowed = has_axis(call.op.in_place_inputs, i) && is_same_view(call[i], out);
    (allowed ? same : clashing) |= 1U << i;
  }
  const Target target{out, true, has_axis(same, 0)};
  if (clashing == 0) return call.op.lower(call, launch, target);
  if (!target.in_place) {
    const Tensor staged = launch.empty(out.shape(), out.dtype());
    call.op.lower(call, launch, {staged});
    return launch.copy(out, staged);
  }
  // Work in place must not cost by the size of the table, so here the other inputs make way.
  Call apart = call;
  std::array<Tensor, kMaxInputs> copies;
  for (int i = 0; i < kMaxInputs; ++i) {
    if (!has_axis(clashing, i)) continue;
    copies[i] = launch.copied(call[i], call[i].dtype());
    apart.inputs[i] = &copies[i];
  }
  call.op.lower(apart, launch, target);
}

Tensor compute(const Call& call, const Launch& launch) {
  const Signature signature = call.op.infer(call);
  Tensor result = launch.empty(signature.shape, signature.dtype);
  call.op.lower(call, launch, {result});
  return result;
}

Tensor view_or_compute(const Call& call, const Launch& launch) {
  Tensor view = call.op.view(call, launch);
  if (!view.defined()) return compute(call, launch);
  TensorAccess::renew_identity(view);
  return view;
}

Tensor run(const Call& call, const Launch& launch, const Tensor& out) {
  if (call.op.view != nullptr) return view_or_compute(call, launch);
  if (!out.defined()) return compute(call, launch);
  check_out(launch, out, call.op.infer(call));
  lower_into(call, launch, out);
  ++TensorAccess::storage(out).version;
  return out;
}

[[gnu::noinline]] Tensor queue_then_wait(const Call& call, const Launch& launch,
                                         const Tensor& out) {
  QueuedChecks checks(launch, out.defined());
  Tensor result = run(call, launch, out);
  checks.wait();
  return result;
}

}  // namespace

const Tensor kAbsent;

Device common_device(const Call& call) {
  std::optional<Device> device;
  if (call.groups != nullptr) device = call.groups->device();
  if (call.graph != nullptr) device = call.graph->device();
  for (int i = 0; i < kMaxInputs; ++i) {
    if (call.inputs[i] == nullptr) continue;
    require_defined(call.name(), call.op.arguments[i], call[i]);
    if (device && call[i].device() != *device) {
      fail<ValueError>(call.name(), "{} is on {}, but another argument is on {}",
                       call.op.arguments[i], call[i].device().name(), device->name());
    }
    device = call[i].device();
  }
  return device.value_or(Device());
}

Tensor execute(const Call& call, const Context& context, const Tensor& out) {
  const Launch launch(call.name(), common_device(call), context);
  return launch.queues_checks() ? queue_then_wait(call, launch, out) : run(call, launch, out);
}

Tensor invoke(const Call& call, const Context& context, const Tensor& out) {
  Interceptor* interceptor = current_interceptor;
  return interceptor != nullptr ? interceptor->intercept(call, context, out)
                                : execute(call, context, out);
}

Interceptor* set_interceptor(Interceptor* interceptor) {
  return std::exchange(current_interceptor, interceptor);
}

bool is_intercepted() { return current_interceptor != nullptr; }

Registration::Registration(std::initializer_list<const Operator*> operators) noexcept {
  registry().insert(registry().end(), operators);
}

const Operator& find_operator(std::string_view name) {
  for (const Operator* op : registry()) {
    if (op->name == name) return *op;
  }
  fail<ValueError>(name, "there is no such operator");
}

}  // namespace oarlock::ops
