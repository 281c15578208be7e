#pragma once

#include "oarlock/tensor.h"

namespace oarlock {

/// A parameter that takes a tensor, which it does not own, or a number. The tensors of one call
/// broadcast and must have one type, which is the result's.
class Term {
 public:
  Term(const Tensor& tensor) : tensor_(&tensor) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Term(T number) : number_(number) {}

  const Tensor* tensor() const { return tensor_; }
  Scalar number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar number_;
};

/// For floats, int32 and int64. Integers wrap around.
OARLOCK_API Tensor add(Term a, Term b, const CallOptions& options = {});
OARLOCK_API Tensor sub(Term a, Term b, const CallOptions& options = {});
OARLOCK_API Tensor mul(Term a, Term b, const CallOptions& options = {});

/// For floats.
OARLOCK_API Tensor div(Term a, Term b, const CallOptions& options = {});
OARLOCK_API Tensor relu(const Tensor& x, const CallOptions& options = {});
OARLOCK_API Tensor exp(const Tensor& x, const CallOptions& options = {});
OARLOCK_API Tensor log(const Tensor& x, const CallOptions& options = {});
OARLOCK_API Tensor sqrt(const Tensor& x, const CallOptions& options = {});

/// For every type. Comparisons give bool, and `condition` is bool.
OARLOCK_API Tensor equal(Term a, Term b, const CallOptions& options = {});
OARLOCK_API Tensor greater(Term a, Term b, const CallOptions& options = {});
OARLOCK_API Tensor where(const Tensor& condition, Term a, Term b, const CallOptions& options = {});

/// A dense copy in `dtype`. Floats round to nearest even. Into integers they are truncated, NaN
/// gives 0, and values beyond int64 saturate before they wrap to the narrower type.
OARLOCK_API Tensor cast(const Tensor& x, DType dtype, const CallOptions& options = {});
/// A dense copy on `device`.
OARLOCK_API Tensor to_device(const Tensor& x, Device device, const Context& context = {});

inline Tensor operator+(Term a, Term b) { return add(a, b); }
inline Tensor operator-(Term a, Term b) { return sub(a, b); }
inline Tensor operator*(Term a, Term b) { return mul(a, b); }
inline Tensor operator/(Term a, Term b) { return div(a, b); }
inline Tensor operator-(const Tensor& x) { return mul(x, -1); }

}  // namespace oarlock
