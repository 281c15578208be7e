#include "dispatch/call.h"

#include <utility>

#include "core/fail.h"
#include "core/waiting.h"
#include "dispatch/checks.h"

namespace oarlock::ops {
namespace {

thread_local Interceptor* current_interceptor = nullptr;

void check_out(const Launch& launch, const Tensor& out, const TensorType& result) {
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

/// Gives the right result even if `out` shares memory with an input.
void lower_into(const Call& call, const Launch& launch, const Tensor& out) {
  const auto is_in_place = [&](int i) {
    return i < 32 && has_axis(call.op.in_place_inputs, i) && call[i].defined() &&
           is_same_view(call[i], out);
  };
  SmallVector<int> overlapping;
  for (int i = 0; i < call.inputs.size(); ++i) {
    if (call[i].defined() && may_overlap(call[i], out) && !is_in_place(i)) overlapping.push_back(i);
  }
  const Target target{out, true, out.numel() > 0 && is_in_place(0)};
  if (overlapping.size() == 0) return call.op.lower(call, launch, target);
  if (!target.in_place) {
    const Tensor staged = launch.empty(out.shape(), out.dtype());
    call.op.lower(call, launch, {staged});
    return launch.copy(out, staged);
  }
  // An update in place must not cost a copy of the table, so the other inputs are copied instead.
  Call with_copies = call;
  std::vector<Tensor> copies(call.inputs.size());
  for (const int i : overlapping) {
    copies[i] = launch.copied(call[i], call[i].dtype());
    with_copies.inputs[i] = &copies[i];
  }
  call.op.lower(with_copies, launch, target);
}

Tensor run(const Call& call, const Launch& launch, const Tensor& out) {
  if (call.op.view != nullptr) {
    if (Tensor view = call.op.view(call, launch); view.defined()) {
      TensorAccess::renew_identity(view);
      return view;
    }
  }
  const OutputTypes types = call.op.infer(call);
  if (!out.defined()) {
    Tensor result = launch.empty(types[0].shape, types[0].dtype);
    call.op.lower(call, launch, {result});
    return result;
  }
  check_out(launch, out, types[0]);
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
  for (int i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    require_defined(call.name(), call.op.inputs[i], call[i]);
    if (device && call[i].device() != *device) {
      fail<ValueError>(call.name(), "{} is on {}, but another argument is on {}", call.op.inputs[i],
                       call[i].device().name(), device->name());
    }
    device = call[i].device();
  }
  return device.value_or(Device());
}

Tensor execute(const Call& call, const Context& context, const Tensor& out) {
  const Launch launch(call.name(), common_device(call), context);
  return launch.queues_checks() ? queue_then_wait(call, launch, out) : run(call, launch, out);
}

Results execute_all(const Call& call, const Context& context, const Tensor& out) {
  Results results;
  if (call.op.outputs == 1) {
    results.push_back(execute(call, context, out));
    return results;
  }
  const Launch launch(call.name(), common_device(call), context);
  QueuedChecks checks(launch);
  for (const auto& [shape, dtype] : call.op.infer(call))
    results.push_back(launch.empty(shape, dtype));
  if (results.size() != call.op.outputs)
    refuse_record(call.op, ".infer must give a type for each output");
  call.op.lower(call, launch, {results[0]});
  checks.wait();
  return results;
}

Tensor invoke(const Call& call, const Context& context, const Tensor& out) {
  Interceptor* interceptor = current_interceptor;
  if (interceptor == nullptr) return execute(call, context, out);
  return std::move(interceptor->intercept(call, context, out)[0]);
}

Results invoke_all(const Call& call, const Context& context) {
  Interceptor* interceptor = current_interceptor;
  return interceptor != nullptr ? interceptor->intercept(call, context, kAbsent)
                                : execute_all(call, context);
}

Interceptor* set_interceptor(Interceptor* interceptor) {
  return std::exchange(current_interceptor, interceptor);
}

bool is_intercepted() { return current_interceptor != nullptr; }

}  // namespace oarlock::ops
