#include "autograd/recording.h"

#include "core/fail.h"
#include "oarlock/autograd.h"

namespace oarlock {
namespace {

thread_local Recording* current_recording = nullptr;

}  // namespace

Recording* Recording::current() { return current_recording; }

Recording::Recording() { ops::set_interceptor(current_recording = this); }
Recording::~Recording() { ops::set_interceptor(current_recording = nullptr); }

ops::Results Recording::intercept(const ops::Call& call, const Context& context,
                                  const Tensor& out) {
  if (out.defined() && is_float(out.dtype())) {
    fail<ValueError>(call.name(), "out cannot be used while a Tape records");
  }
  ops::Results results = execute_all(call, context, out);
  if (std::ranges::any_of(results, is_float, &Tensor::dtype)) record(call, context, results);
  return results;
}

void Recording::record(const ops::Call& call, const Context& context, const ops::Results& results) {
  Node node(call, results);
  const ops::Program program = node.program([](int) { return true; });
  for (int slot = 0; slot < node.tensors.size(); ++slot) {
    Tensor& x = node.tensors[slot];
    if (!program.reads(slot)) {
      TensorAccess::drop_storage(x);
      continue;
    }
    // Save a copy: callers often refill an index through its pointer, which changes no version.
    if (slot < call.op.input_count() && !is_float(x.dtype()) && x.dtype() != DType::boolean) {
      x = Launch(call.name(), x.device(), context).copied(x, x.dtype());
    }
    node.versions[slot] = TensorAccess::storage(x).version;
  }
  nodes_.push_back(std::move(node));
}

Tape::Tape() {
  if (Recording::current() == nullptr) recording_ = std::make_unique<Recording>();
}

Tape::~Tape() = default;

}  // namespace oarlock
