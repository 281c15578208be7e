#pragma once

#include "cpu/layout/rows.h"

namespace oarlock::cpu {

/// c = alpha * (a @ b) + beta * addend, where `a` is m by k and `addend` may be absent.
struct Product {
  int64_t m, n, k;
  Rows a, b, c, addend;
  double alpha, beta;

  Product transposed() const {
    return {n,     m,   k, b.transposed(), a.transposed(), c.transposed(), addend.transposed(),
            alpha, beta};
  }
  DType compute() const { return compute_type(a.dtype); }
  /// In bytes of traffic, as `parallel_for` takes it.
  int64_t cost() const { return m * n * k / 4 + 4 * (m * k + k * n + m * n); }
};

/// Whether `b` has so few columns that each is best taken as a matrix-vector product.
bool is_gemv(const Product& product);
void gemv(const OarlockCall& call, const Product& product);

}  // namespace oarlock::cpu
