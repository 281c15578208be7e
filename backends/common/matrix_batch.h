#pragma once

#include "common/loop_nest.h"

namespace oarlock::backends {

/// The members of a matrix product whose views have leading batch axes.
class MatrixBatch {
 public:
  explicit MatrixBatch(const OarlockGemm& stacks) : first_(stacks) {
    const int batch_rank = stacks.out.rank - 2;
    for (int i = 0; i < batch_rank; ++i) {
      loops.push(LoopNest<4>::axis_of({&stacks.out, &stacks.input, &stacks.x, &stacks.y},
                                      stacks.out.shape[i], i));
    }
    loops.merge();
    for (OarlockView* view : views_of(first_)) {
      std::copy_n(view->shape + batch_rank, 2, view->shape);
      std::copy_n(view->strides + batch_rank, 2, view->strides);
      view->rank = 2;
    }
  }

  /// The product at step `i` of `loops`.
  OarlockGemm member(int64_t i) const {
    OarlockGemm product = first_;
    const auto offsets = loops.at(i);
    for (int k = 0; OarlockView* view : views_of(product)) view->offset += offsets[k++];
    return product;
  }

  /// Over the batch axes, for `out`, `input`, `x` and `y`.
  LoopNest<4> loops;

 private:
  static std::array<OarlockView*, 4> views_of(OarlockGemm& product) {
    return {&product.out, &product.input, &product.x, &product.y};
  }

  OarlockGemm first_;
};

}  // namespace oarlock::backends
