#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "oarlock/segments.h"

namespace oarlock {

class Recording;

/// While it lives, every call on this thread that has a float result is recorded for `grad`, and
/// such a call with `out` throws. A tape made inside another one adds to the outer one.
class OARLOCK_API Tape {
 public:
  Tape();
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

 private:
  std::unique_ptr<Recording> recording_;
};

struct GradOptions {
  /// The gradient that flows into each output. By default ones, for outputs of one element only.
  std::vector<Tensor> upstream{};
  /// Records the backward pass too, so that its results can be differentiated.
  bool create_graph = false;
  Context context{};
};

/// The gradient of `outputs` with respect to each of `inputs`, from this thread's live tape. An
/// input that they do not depend on gets zeros. It may be called any number of times.
OARLOCK_API std::vector<Tensor> grad(const std::vector<Tensor>& outputs,
                                     const std::vector<Tensor>& inputs,
                                     const GradOptions& options = {});

/// As `grad`, but an input that was read only by calls with the option `sparse_grad` gets
/// `SparseRows`. These have the first order only, so `create_graph` throws if there is one.
OARLOCK_API std::vector<std::variant<Tensor, SparseRows>> sparse_grad(
    const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
    const GradOptions& options = {});

}  // namespace oarlock
