#pragma once

#include "gradient/rule.h"

// The expressions that rules are written in. Operands broadcast and may differ in type; unless a
// type is given, the result has the widest of theirs.
namespace oarlock::ops {

/// The attributes of an elementwise operator.
struct ResultType {
  /// By default, the promotion of the inputs' types.
  std::optional<DType> dtype{};

  void fields(auto visit) { visit("dtype", dtype); }
};

// elementwise.cpp

/// The `infer` of an operator whose inputs broadcast against each other.
OutputTypes broadcast_of_inputs(const Call& call);

/// Of rank 0. The default, int8, never changes the type of a result. Give a type for any value but
/// a small integer.
Value constant(Rule& rule, Scalar value, DType dtype = DType::int8);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value multiply(Value a, Value b, DType dtype);
Value divide(Value a, Value b, DType dtype);
Value exp(Value x);
/// The square root. Its gradient at 0 is 0, not infinite.
Value guarded_sqrt(Value x);
/// `a / b`, or 0 where `b` is 0. No order of its gradient has a NaN there.
Value divide_or_zero(Value a, Value b);
Value equal(Value a, Value b);
Value greater(Value a, Value b);
/// Equal, or both NaN.
Value same(Value a, Value b);
Value where(Value condition, Value a, Value b);
Value at_least_one(Value counts);
Value cast(Value x, DType dtype);
/// An upstream in the type of input `i`.
Value as_type_of_input(Value upstream, int i);

// views.cpp

Value broadcast_like(Value x, Value like);
/// `x` as the gradient of input `i`: summed over the axes along which that was broadcast, in its
/// type unless another is given.
Value sum_for_input(Value x, int i, std::optional<DType> dtype = {});
/// With the last two axes swapped.
Value transposed(Value x, int rank);
/// `x`, but differentiating it is an error.
Value first_order_only(Value x);

}  // namespace oarlock::ops
