// A product for each member of a batch. A call of `gemm` costs more than a small product does, so
// small members share one setup, and the smallest are multiplied in registers.
#include "common/matrix_batch.h"
#include "cpu/gemm/product.h"
#include "cpu/primitives.h"
#include "cpu/runtime/threads.h"

namespace oarlock::cpu {
namespace {

/// In multiply-adds: up to these, a member shares its setup, and keeps to one thread.
constexpr int64_t kMaxSmallWork = int64_t{1} << 15;
constexpr int64_t kMaxSerialWork = int64_t{1} << 21;
/// The most rows and columns of a `b` that stays in registers, such as a rotation in space.
constexpr int kMaxTinyExtent = 4;

template <class T, int kDepth, int kColumns>
void multiply_tiny(const Product first, const Axis<4> members) {
  const auto at = [](const Rows& matrix, int64_t row, int64_t column) {
    return matrix.data + row * matrix.row_stride + column * matrix.column_stride;
  };
  const auto alpha = static_cast<T>(first.alpha);
  const auto beta = static_cast<T>(first.beta);
  Product product = first;
  for (int64_t i = 0; i < members.extent; ++i, product.advance(members.stride)) {
    T b[kDepth][kColumns];
    for (int k = 0; k < kDepth; ++k) {
      for (int j = 0; j < kColumns; ++j) b[k][j] = load<T>(at(product.b, k, j));
    }
    for (int64_t row = 0; row < product.m; ++row) {
      T sums[kColumns] = {};
      for (int k = 0; k < kDepth; ++k) {
        const T a = load<T>(at(product.a, row, k));
        for (int j = 0; j < kColumns; ++j) sums[j] += a * b[k][j];
      }
      for (int j = 0; j < kColumns; ++j) {
        sums[j] *= alpha;
        if (first.addend.data != nullptr) sums[j] += beta * load<T>(at(product.addend, row, j));
        store(at(product.c, row, j), sums[j]);
      }
    }
  }
}

/// The instances of `multiply_tiny`, by depth and then by columns.
template <class T>
constexpr auto kTinyKernels = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{multiply_tiny<T, kIndex / kMaxTinyExtent + 1, kIndex % kMaxTinyExtent + 1>...};
}(std::make_integer_sequence<int, kMaxTinyExtent * kMaxTinyExtent>());

void multiply_small(const Product& first, const Axis<4>& members) {
  if (is_half(first.a.dtype) || std::max(first.k, first.n) > kMaxTinyExtent) {
    return multiply_each(first, members);
  }
  const auto& kernels =
      first.a.dtype == OARLOCK_FLOAT32 ? kTinyKernels<float> : kTinyKernels<double>;
  kernels[(first.k - 1) * kMaxTinyExtent + first.n - 1](first, members);
}

}  // namespace

void batched_gemm(const OarlockCall& call, const OarlockGemm* args) {
  const backends::MatrixBatch batch(*args);
  const Product first = Product::of(batch.member(0));
  const int64_t work = first.m * first.n * first.k;
  const auto run = [&](int64_t begin, int64_t end) {
    if (work > kMaxSmallWork || is_gemv(first)) {
      for (int64_t i = begin; i < end; ++i) {
        const OarlockGemm member = batch.member(i);
        gemm(call, &member);
      }
      return;
    }
    for (Axis<4> members = batch.loops.inner(); begin < end; begin += members.extent) {
      const int64_t length = batch.loops.inner().extent;
      members.extent = std::min(end - begin, length - begin % length);
      Product start = first;
      start.advance(batch.loops.at(begin));
      multiply_small(start, members);
    }
  };
  if (work > kMaxSerialWork) return run(0, batch.loops.count());
  parallel_for(call, batch.loops.count(), first.cost(), run);
}

}  // namespace oarlock::cpu
