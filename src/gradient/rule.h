#pragma once

#include <memory>
#include <vector>

#include "dispatch/call.h"

// A gradient rule does not compute: it writes a short program of other operators. Whoever runs that
// program through its own differentiable calls gets the next order for free. A rule sees ranks and
// types but no sizes, so one program serves every shape. An operator's `definition` is written in
// the same way.
namespace oarlock::ops {

inline constexpr int kNoSlot = -1;

/// A program's values are numbered by *slot*: the inputs, the outputs, an upstream gradient for
/// each output, zeros like each input, and then the results of the steps.
struct Slots {
  explicit Slots(const Operator& op) : inputs(op.input_count()), outputs(op.outputs) {}

  int output(int k) const { return inputs + k; }
  /// The number of inputs and outputs, which are what a backward pass may need saved.
  int saved() const { return inputs + outputs; }
  int upstream(int k) const { return saved() + k; }
  int zeros(int i) const { return saved() + outputs + i; }
  int first_step() const { return 2 * saved(); }

  int inputs;
  int outputs;
};

/// Which plan a step is given: none, that of the call, or its graph with the edges reversed.
enum class PlanUse { none, same, reversed };

struct Step {
  const Operator* op;
  SmallVector<int> inputs;
  Attributes attributes;
  PlanUse plan;
  /// The slot of its first output. Any others follow.
  int result;
};

/// For each input and then each output, an axis along which all places are independent of each
/// other, so that the program can run on one block of places at a time.
using Split = SmallVector<int>;
inline constexpr int kUnsplit = -1;

struct Program {
  Slots slots;
  int slot_count = slots.first_step();
  std::vector<Step> steps{};
  /// The slot of each input's gradient, where `kNoSlot` stands for zero. In a definition, the slot
  /// of each output.
  SmallVector<int> results{};
  std::vector<Split> splits{};
  /// If not null, a shorter program that reads no more, and is right unless it gives a NaN.
  std::shared_ptr<Program> fast_path{};

  /// Whether the program needs this slot, so that an input or an output must be saved.
  bool reads(int slot) const;
};

/// What a rule may know of a tensor.
struct TensorKind {
  bool present = false;
  int rank = 0;
  DType dtype{};
};

inline TensorKind kind_of(const Tensor& x) { return {x.defined(), x.rank(), x.dtype()}; }

/// The inputs, then the outputs.
using CallKinds = SmallVector<TensorKind>;
/// Of a call that has not run.
CallKinds kinds_of(const Call& call);
/// For each input, whether its gradient is wanted.
using Wanted = std::function<bool(int input)>;

/// The program for the wanted gradients, with no unneeded step.
Program differentiate(const Operator& op, const Attributes& attributes, const CallKinds& kinds,
                      const Wanted& wanted, bool with_fast_path = false);
/// The program that the operator's `definition` writes.
Program expand_definition(const Call& call);

/// A tensor in the program that is being written. The default stands for an absent input.
struct Value {
  Rule* rule = nullptr;
  int slot = kNoSlot;
};

/// What a rule writes its program with. It sets every gradient; the unwanted ones are pruned.
class Rule {
 public:
  template <class T>
  const T& get() const {
    return attributes_.get<T>();
  }
  Slots slots() const { return program_.slots; }
  const TensorKind& kind(int input) const { return kinds_[input]; }
  const TensorKind& output_kind(int k = 0) const { return kinds_[program_.slots.output(k)]; }

  Value input(int i) { return {this, kinds_[i].present ? i : kNoSlot}; }
  /// Broadcast zeros with the shape and type of an input. Unlike the input, they need nothing
  /// saved.
  Value zeros(int i) { return {this, program_.slots.zeros(i)}; }
  /// `output` and `upstream` are for gradient rules only.
  Value output(int k = 0) { return {this, program_.slots.output(k)}; }
  Value upstream(int k = 0) { return {this, program_.slots.upstream(k)}; }
  /// Some tensor on the call's device.
  Value any_tensor() { return {this, any_tensor_}; }

  /// Adds a step, and returns its first output. Output k is in that value's slot plus k.
  Value emit(const Operator& op, std::initializer_list<Value> inputs,
             const Attributes& attributes = {}, PlanUse plan = PlanUse::none);
  /// Replaces any earlier value. It is ignored if input `i` is absent or not a float. The gradient
  /// must have the input's shape and type; `sum_for_input` undoes a broadcast.
  void set_gradient(int i, Value gradient) { program_.results[i] = gradient.slot; }
  /// For a definition.
  void set_output(int k, Value value) { program_.results[k] = value.slot; }
  /// For a rule with large temporaries.
  void allow(const Split& split) { program_.splits.push_back(split); }
  /// Whether the call is large enough for a fast path to pay.
  bool wants_fast_path() const { return wants_fast_path_; }
  /// Makes what has been set so far the fast path.
  void keep_as_fast_path() { program_.fast_path = std::make_shared<Program>(program_); }

 private:
  friend Program differentiate(const Operator&, const Attributes&, const CallKinds&, const Wanted&,
                               bool);
  friend Program expand_definition(const Call&);
  Rule(const Operator& op, const Attributes& attributes, const CallKinds& kinds, int results);

  Attributes attributes_;
  const CallKinds& kinds_;
  Program program_;
  int any_tensor_;
  bool wants_fast_path_ = false;
};

}  // namespace oarlock::ops
