#pragma once

#include "cpu/layout/rows.h"

namespace oarlock::cpu {

/// c = alpha * (a @ b) + beta * addend, where `a` is m by k and `addend` may be absent.
struct Product {
  int64_t m, n, k;
  Rows a, b, c, addend;
  double alpha, beta;

  static Product of(const OarlockGemm& args) {
    return {args.out.shape[0],
            args.out.shape[1],
            args.x.shape[1],
            Rows::of(args.x),
            Rows::of(args.y),
            Rows::of(args.out),
            args.input.buffer != nullptr ? Rows::of(args.input) : Rows{},
            args.alpha,
            args.beta};
  }

  /// Moves on to another member of a batch, by this many bytes in `c`, `addend`, `a` and `b`.
  void advance(const std::array<int64_t, 4>& bytes) {
    c.data += bytes[0], addend.data += bytes[1], a.data += bytes[2], b.data += bytes[3];
  }
  Product transposed() const {
    return {n,     m,   k, b.transposed(), a.transposed(), c.transposed(), addend.transposed(),
            alpha, beta};
  }
  DType compute() const { return compute_type(a.dtype); }
  /// In bytes of traffic, as `parallel_for` takes it.
  int64_t cost() const { return m * n * k / 4 + 4 * (m * k + k * n + m * n); }
};

/// On the calling thread, multiplies `product` and the further `members` of its batch.
void multiply_each(Product product, const Axis<4>& members);

/// Whether `b` has so few columns that each is best taken as a matrix-vector product.
bool is_gemv(const Product& product);
void gemv(const OarlockCall& call, const Product& product);

}  // namespace oarlock::cpu
