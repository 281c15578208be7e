#pragma once

#include <deque>
#include <vector>

#include "core/small_vector.h"
#include "dispatch/attributes.h"
#include "dispatch/function.h"

namespace oarlock {
class Launch;
}

namespace oarlock::ops {

class Batch;
class Rule;
struct Call;
struct SparseGradients;
struct SparseRequest;
struct Target;

struct TensorType {
  Dims shape;
  DType dtype{};
};

/// One for each output: `return {{shape, dtype}};`
using OutputTypes = SmallVector<TensorType, 2>;

using Lower = void (*)(const Call&, const Launch&, const Target&);

/// Everything that there is to know about an operator. The Python binding, PyTorch's schema, the
/// traced form, symbolic shapes and `vmap` are all made from this record. docs/architecture.md
/// shows how to add one.
///
/// Arguments are checked in three places: ranks and types in the public function, sizes in `infer`,
/// and the values of indices in `lower`.
struct Operator {
  const char* name;
  /// The names of its tensors, for error messages.
  std::vector<const char*> inputs;
  int outputs = 1;
  /// A value of the struct that its calls carry, if they carry any.
  Attributes attributes{};
  /// The public function that Python calls under this name. Steps of gradients have none.
  Function function{};

  /// The shape and type of each output. It must also work on symbolic sizes; see sizes.h.
  OutputTypes (*infer)(const Call&);
  /// Computes the outputs, by calling the back end through the `Launch`. An output may have no
  /// elements.
  Lower lower = nullptr;
  /// Tried before `lower`. It gives the result as a view of an input, or an undefined tensor.
  Tensor (*view)(const Call&, const Launch&) = nullptr;
  /// The outputs in terms of other operators. `lower_by_definition` runs it, and an exported model
  /// that must do without Oarlock holds it.
  void (*definition)(Rule&) = nullptr;

  /// Null if nothing flows back. It is not derived from the definition.
  void (*gradient)(Rule&) = nullptr;
  /// For an operator that has the option `sparse_grad`.
  SparseGradients (*sparse_gradient)(const SparseRequest&) = nullptr;
  /// Turns a batch of calls into one. If it is null or returns false, `vmap` runs a loop.
  bool (*batch)(Batch&) = nullptr;
  /// Only matrix products have this. They are what FLOP counters count, and what autocast runs in
  /// low precision.
  int64_t (*multiply_adds)(const Call&) = nullptr;

  /// Bit i says that `lower` is right when `out` is input i. Otherwise an overlap costs a copy.
  unsigned in_place_inputs = 0;
  /// Whether each element of the output depends only on the same element of each input. A gradient
  /// program may then keep a transposed layout, and write over a temporary.
  bool is_elementwise = false;

  int input_count() const { return static_cast<int>(inputs.size()); }
};

// GCC wrongly thinks that the result of `define` refers to its temporary argument.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wdangling-reference"
#endif

/// Adds a record to the registry, where it lives for ever:
///
///     const Operator& kNegate = define({.name = "negate", ...});
const Operator& define(Operator record);

const std::deque<Operator>& all_operators();

/// Throws `std::logic_error`, for a mistake in a record.
[[noreturn]] void refuse_record(const Operator& op, const char* mistake);

}  // namespace oarlock::ops
