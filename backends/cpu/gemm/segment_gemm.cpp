// A product for each run of rows. Large ones share the threads in turn; small ones take one each.
#include "cpu/primitives.h"
#include "cpu/runtime/threads.h"

namespace oarlock::cpu {
namespace {

OarlockView run_of(OarlockView matrix, int64_t begin, int64_t end) {
  matrix.offset += begin * byte_stride(matrix, 0);
  matrix.shape[0] = end - begin;
  return matrix;
}

OarlockView member_of(const OarlockView& stack, int64_t g) {
  OarlockView matrix = stack;
  matrix.offset += g * byte_stride(stack, 0);
  matrix.rank = 2;
  std::copy_n(stack.shape + 1, 2, matrix.shape);
  std::copy_n(stack.strides + 1, 2, matrix.strides);
  return matrix;
}

/// Calls `multiply(g, begin, end)` for each run. A row costs as much as moving `row_bytes`.
template <class Multiply>
void for_each_run(const OarlockCall& call, const OarlockView& offset_view, int64_t row_bytes,
                  const Multiply& multiply) {
  // Reading or writing a run's matrix costs about as much as this many rows.
  constexpr int64_t kOverheadRows = 16;
  const IndexVector offsets(offset_view);
  const int64_t runs = offset_view.shape[0] - 1;
  const int64_t total = offsets[runs] + kOverheadRows * runs;
  const int64_t longest_alone = total / (4 * int64_t{threads_for(call)}) - kOverheadRows;
  const auto run_if = [&](int64_t g, bool is_large) {
    if ((offsets[g + 1] - offsets[g] > longest_alone) == is_large) {
      multiply(g, offsets[g], offsets[g + 1]);
    }
  };
  for (int64_t g = 0; g < runs; ++g) run_if(g, true);
  parallel_each(call, runs, total / runs * row_bytes, [&](int64_t g) { run_if(g, false); });
}

}  // namespace

void segment_gemm(const OarlockCall& call, const OarlockSegmentGemm* args) {
  const int64_t row_bytes = args->y.shape[1] * args->y.shape[2] / 4 + 64;
  for_each_run(call, args->offsets, row_bytes, [&](int64_t g, int64_t begin, int64_t end) {
    if (begin == end) return;
    OarlockView input = run_of(args->input, g, g + 1);
    input.shape[0] = end - begin;
    input.strides[0] = 0;
    const OarlockGemm product{run_of(args->out, begin, end), input, run_of(args->x, begin, end),
                              member_of(args->y, g),         1,     1};
    gemm(call, &product);
  });
  const int64_t last = IndexVector(args->offsets)[args->y.shape[0]];
  const OarlockView rest = run_of(args->out, last, args->out.shape[0]);
  if (rest.shape[0] > 0) fill(call, &rest, {});
}

void segment_outer(const OarlockCall& call, const OarlockSegmentGemm* args) {
  const int64_t row_bytes = args->out.shape[1] * args->out.shape[2] / 4 + 64;
  for_each_run(call, args->offsets, row_bytes, [&](int64_t g, int64_t begin, int64_t end) {
    OarlockGemm product{member_of(args->out, g),     {}, run_of(args->x, begin, end),
                        run_of(args->y, begin, end), 1,  0};
    std::swap(product.x.shape[0], product.x.shape[1]);
    std::swap(product.x.strides[0], product.x.strides[1]);
    begin == end ? fill(call, &product.out, {}) : gemm(call, &product);
  });
}

}  // namespace oarlock::cpu
