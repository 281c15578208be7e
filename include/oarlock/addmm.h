#pragma once

#include "oarlock/tensor.h"

namespace oarlock {

struct AddmmOptions {
  double beta = 1;
  double alpha = 1;
  Tensor out{};
  Context context{};
};

/// `beta * input + alpha * (x @ y)`. `input` is undefined (`{}`) or broadcasts to the result; it is
/// never read when `beta` is 0.
OARLOCK_API Tensor addmm(const Tensor& input, const Tensor& x, const Tensor& y,
                         const AddmmOptions& options = {});

}  // namespace oarlock
