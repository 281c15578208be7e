#pragma once

#include <deque>

#include "gradient/evaluate.h"

namespace oarlock {

/// One recorded call. The tensors that its gradient does not read have no storage.
struct Node : ops::SavedCall {
  using SavedCall::SavedCall;

  /// Of each tensor's storage, when it was saved.
  SmallVector<uint64_t> versions = SmallVector<uint64_t>::of_size(tensors.size());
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

  ops::Results intercept(const ops::Call& call, const Context& context, const Tensor& out) override;

  /// Adding to it leaves references valid, which a recorded backward pass needs.
  const std::deque<Node>& nodes() const { return nodes_; }

 private:
  void record(const ops::Call& call, const Context& context, const ops::Results& results);

  std::deque<Node> nodes_;
};

}  // namespace oarlock
