#pragma once

#include <limits>

#include "ops/rule.h"

// The words that rules are written in. Operands broadcast and may differ in type; unless a type is
// given, the result has the widest of theirs.
namespace oarlock::ops {

// elementwise.cpp

/// Of rank 0. The default type gives way to any other operand's.
Value constant(Rule& rule, Scalar value, DType dtype = DType::int8);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value multiply(Value a, Value b, DType dtype);
Value divide(Value a, Value b, DType dtype);
Value exp(Value x);
Value equal(Value a, Value b);
/// Equal, or both NaN.
Value same(Value a, Value b);
Value where(Value condition, Value a, Value b);
Value at_least_one(Value counts);
Value cast(Value x, DType dtype);

// views.cpp

Value broadcast_like(Value x, Value like);
/// `x` as the gradient of input `i`: summed over the axes along which that was broadcast, in its
/// type unless another is given.
Value sum_for_input(Value x, int i, std::optional<DType> dtype = {});
Value transposed(Value matrix);
/// `x`, but differentiating it is an error.
Value first_order_only(Value x);

// The gradient of logsumexp is exp(x - result) over the sum of those. That sum is not 1, because
// the result was rounded. Where all terms are -inf, these two make the gradient 0.

inline Value safe_to_subtract(Value log_sum, DType dtype) {
  Rule& rule = *log_sum.rule;
  const Value lowest = constant(rule, -std::numeric_limits<double>::infinity(), DType::float32);
  return where(equal(log_sum, lowest), constant(rule, 0, dtype), log_sum);
}

inline Value safe_to_divide_by(Value total) {
  return where(equal(total, constant(*total.rule, 0)), constant(*total.rule, 1), total);
}

}  // namespace oarlock::ops
