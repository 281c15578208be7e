#include "autograd/recording.h"

#include "core/fail.h"
#include "oarlock/autograd.h"
#include "ops/addressing.h"

namespace oarlock {
namespace {

thread_local Recording* current_recording = nullptr;

}  // namespace

Recording* Recording::current() { return current_recording; }

Recording::Recording() { ops::set_interceptor(current_recording = this); }
Recording::~Recording() { ops::set_interceptor(current_recording = nullptr); }

Tensor Recording::intercept(const ops::Call& call, const Context& context, const Tensor& out) {
  if (out.defined() && is_float(out.dtype())) {
    fail<ValueError>(call.name(), "out cannot be used while a Tape records");
  }
  Tensor result = execute(call, context, out);
  if (is_float(result.dtype())) record(call, context, result);
  return result;
}

void Recording::record(const ops::Call& call, const Context& context, const Tensor& result) {
  Node node(call, result);
  const ops::Program program = node.program(~0U);
  for (int slot = 0; slot <= ops::kOutput; ++slot) {
    Tensor& x = node.tensors[slot];
    if (!program.reads(slot)) {
      TensorAccess::drop_storage(x);
      continue;
    }
    // Callers refill index buffers by hand, which no version would show.
    if (slot == int{ops::kIndex} && std::holds_alternative<ops::Indexing>(call.attributes)) {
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
