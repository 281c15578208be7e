#pragma once

#include <deque>

#include "ops/evaluate.h"

namespace oarlock {

/// One recorded call.
struct Node {
  const ops::Operator* op;
  ops::Attributes attributes;
  ops::Plan plan;
  ops::CallKinds kinds;
  /// The inputs, then the output. Those that the gradient does not read have no storage.
  std::array<Tensor, ops::kMaxInputs + 1> tensors;
  std::array<uint64_t, ops::kMaxInputs + 1> versions;
};

/// The calls made on one thread while a `Tape` lives, in order.
class Recording final : public ops::Interceptor {
 public:
  /// This thread's, or null.
  static Recording* current();

  Recording();
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  Tensor intercept(const ops::Call& call, const Context& context, const Tensor& out) override;

  /// Adding to it leaves references valid, which a recorded backward pass needs.
  const std::deque<Node>& nodes() const { return nodes_; }

 private:
  void record(const ops::Call& call, const Context& context, const Tensor& result);

  std::deque<Node> nodes_;
};

}  // namespace oarlock
