// Maps a product to cuBLASLt. That is column-major, so it is asked for the transpose:
// transpose(out) = transpose(y) @ transpose(x).
#include <atomic>

#include "cuda/blas.h"
#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

std::atomic<int64_t> fallback_count;

OarlockView transposed(OarlockView view) {
  std::swap(view.shape[0], view.shape[1]);
  std::swap(view.strides[0], view.strides[1]);
  return view;
}

/// The leading dimension, or 0 unless the rows are dense and do not overlap.
int64_t leading_of(const OarlockView& view) {
  if (view.shape[1] > 1 && view.strides[1] != 1) return 0;
  if (view.shape[0] == 1) return view.shape[1];
  return view.strides[0] >= view.shape[1] && view.strides[0] <= INT32_MAX ? view.strides[0] : 0;
}

bool is_aligned(const OarlockView& view, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(Operand(view).data) % bytes == 0;
}

/// A matrix that cuBLASLt can use: the original, or else a copy in scratch memory. The layout
/// depends on shape and strides alone. A misaligned operand is copied, because it would otherwise
/// get a slower algorithm that rounds differently.
struct Staged {
  Staged(const Queue& queue, const OarlockView& matrix, bool may_transpose) : view(matrix) {
    const bool flips =
        may_transpose && leading_of(matrix) == 0 && leading_of(transposed(matrix)) != 0;
    OarlockView rows = flips ? transposed(matrix) : matrix;
    const int64_t size = size_of(matrix.dtype);
    const int64_t given = leading_of(rows);
    const int64_t leading = given != 0 ? given : rows.shape[1];
    layout = {rows.shape[1], rows.shape[0], leading, flips,
              static_cast<uint32_t>(widest_access(leading * size))};
    if (given != 0 && is_aligned(matrix, layout.alignment)) return;
    memory = Scratch(queue, rows.shape[0] * leading, size);
    rows = dense_like(rows, memory.get(), rows.dtype);
    rows.strides[0] = leading;
    view = flips ? transposed(rows) : rows;
  }

  bool is_moved() const { return memory.get() != nullptr; }
  char* data() const { return Operand(view).data; }

  OarlockView view;
  BlasLayout layout{};
  Scratch memory;
};

bool multiply_with_library(const Queue& queue, const OarlockGemm& args) {
  const Staged x(queue, args.x, true);
  const Staged y(queue, args.y, true);
  const Staged out(queue, args.out, false);
  if (x.is_moved()) copy(queue, &x.view, &args.x);
  if (y.is_moved()) copy(queue, &y.view, &args.y);
  const OarlockDType dtype = args.out.dtype;
  BlasShape shape{dtype,      y.layout, x.layout,
                  out.layout, false,    dtype == OARLOCK_FLOAT32 && queue.allows_tf32()};
  BlasOperands operands{y.data(), x.data(), out.data(), out.data(), nullptr, args.alpha, 0};

  const OarlockView& input = args.input;
  bool is_done = false;
  if (input.buffer != nullptr && input.strides[0] == 0 && args.beta == 1) {
    OarlockView row = input;
    row.shape[0] = 1;
    const bool serves = leading_of(row) != 0 && is_aligned(row, kPackBytes);
    const Scratch memory(queue, serves ? 0 : row.shape[1], size_of(dtype));
    const OarlockView bias = serves ? row : dense_like(row, memory.get(), dtype);
    if (!serves) copy(queue, &bias, &row);
    shape.has_bias = true;
    operands.bias = Operand(bias).data;
    is_done = blas_multiply(queue, shape, operands);
    shape.has_bias = false;
    operands.bias = nullptr;
  }
  if (!is_done && input.buffer != nullptr) {
    operands.beta = args.beta;
    if (leading_of(input) == out.layout.leading && is_aligned(input, out.layout.alignment)) {
      operands.c = Operand(input).data;
    } else {
      copy(queue, &out.view, &input);
    }
  }
  if (!is_done && !blas_multiply(queue, shape, operands)) return false;
  if (out.is_moved()) copy(queue, &args.out, &out.view);
  return true;
}

}  // namespace

void gemm(const Queue& queue, const OarlockGemm* args) {
  if (leading_of(args->out) == 0 && leading_of(transposed(args->out)) != 0) {
    const OarlockGemm flipped{transposed(args->out), transposed(args->input),
                              transposed(args->y),   transposed(args->x),
                              args->alpha,           args->beta};
    return gemm(queue, &flipped);
  }
  // With an alpha of 0, a BLAS need not read the matrices, and would lose their NaNs.
  const int64_t longest = std::max({args->x.shape[0], args->x.shape[1], args->y.shape[1]});
  if (args->alpha != 0 && longest <= INT32_MAX) {
    if (multiply_with_library(queue, *args)) return repair_overflow(queue, *args);
    ++fallback_count;
  }
  tiled_gemm(queue, *args);
}

int64_t blas_fallbacks() { return fallback_count; }

}  // namespace oarlock::cuda
