#pragma once

#include "core/launch.h"
#include "core/small_vector.h"
#include "dispatch/operator.h"

// One use of an operator, and the ways to run it.
namespace oarlock::ops {

/// An undefined tensor, for an argument that is absent.
extern const Tensor kAbsent;

inline const Tensor* if_defined(const Tensor& x) { return x.defined() ? &x : nullptr; }

/// It borrows its tensors and its plan.
struct Call {
  const Operator& op;
  /// Null for an input that is absent. Absent inputs at the end may be left out.
  SmallVector<const Tensor*> inputs;
  Attributes attributes = op.attributes;
  const Groups* groups = nullptr;
  const Graph* graph = nullptr;
  /// Whether the gradient of input 0 is wanted as `SparseRows`.
  bool sparse_grad = false;

  const char* name() const { return op.name; }
  const Tensor& operator[](int i) const {
    return i < inputs.size() && inputs[i] != nullptr ? *inputs[i] : kAbsent;
  }
  template <class T>
  const T& get() const {
    return attributes.get<T>();
  }
};

/// The `infer` of an operator whose result has the shape and type of its first input.
inline OutputTypes like_first_input(const Call& call) {
  return {{call[0].shape(), call[0].dtype()}};
}

/// Where `lower` writes.
struct Target {
  /// The first output.
  const Tensor& tensor;
  /// Whether it is the caller's `out`, which an error must leave as it was.
  bool is_user_buffer = false;
  /// Whether it is input 0.
  bool in_place = false;

  /// An operator's several outputs lie side by side in one list.
  const Tensor& operator[](int i) const { return (&tensor)[i]; }
};

/// One tensor for each output of a call.
using Results = SmallVector<Tensor, 1>;

/// Throws `ValueError` if the tensors and the plan are not on one.
Device common_device(const Call& call);

/// Runs a call that has one output. If `out` is defined, it receives the result.
Tensor execute(const Call& call, const Context& context, const Tensor& out = kAbsent);
/// Runs a call that has any number of outputs. Only a single one can go to `out`.
Results execute_all(const Call& call, const Context& context, const Tensor& out = kAbsent);

/// These two do the same by way of this thread's interceptor, if it has one. Public functions call
/// them, and so become differentiable.
Tensor invoke(const Call& call, const Context& context = {}, const Tensor& out = kAbsent);
Results invoke_all(const Call& call, const Context& context = {});

/// Stands between the public functions and `execute`. This is all that operators know of a tape or
/// of a framework.
class Interceptor {
 public:
  virtual Results intercept(const Call& call, const Context& context, const Tensor& out) = 0;

 protected:
  ~Interceptor() = default;
};

/// Returns the one that it replaces. Either may be null.
Interceptor* set_interceptor(Interceptor* interceptor);
bool is_intercepted();

class InterceptorScope {
 public:
  explicit InterceptorScope(Interceptor* interceptor) : outer_(set_interceptor(interceptor)) {}
  ~InterceptorScope() { set_interceptor(outer_); }
  InterceptorScope(const InterceptorScope&) = delete;
  InterceptorScope& operator=(const InterceptorScope&) = delete;

 private:
  Interceptor* outer_;
};

/// Calls `write` with `out` in another shape, or if its strides cannot have that, by way of a copy.
template <class Write>
void write_reshaped(const Launch& launch, const Tensor& out, const Dims& shape,
                    const Write& write) {
  if (const Tensor view = try_reshape(out, shape); view.defined()) return write(view);
  const Tensor staged = launch.empty(shape, out.dtype());
  write(staged);
  launch.copy(out, try_reshape(staged, out.shape()));
}

}  // namespace oarlock::ops
