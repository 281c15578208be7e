// Layouts and types that CLBlast cannot take are refused, and the core retries dense or in float32.
#include <clblast_c.h>

#include "opencl/primitives.h"

namespace oarlock::opencl {
namespace {

struct Matrix {
  cl_mem memory;
  CLBlastTranspose transpose;
  size_t offset;
  size_t leading;

  /// Moves its first element along an axis.
  void skip(int axis, size_t count) {
    offset += count * ((axis == 0) == (transpose == CLBlastTransposeNo) ? leading : 1);
  }
};

Matrix matrix_of(const OarlockView& view) {
  const int64_t offset = view.offset / size_of(view.dtype);
  for (const int minor : {1, 0}) {
    const int major = 1 - minor;
    const int64_t leading = view.shape[major] == 1 ? view.shape[minor] : view.strides[major];
    const bool fits =
        (view.shape[minor] == 1 || view.strides[minor] == 1) && leading >= view.shape[minor] &&
        offset + leading * view.shape[major] <= INT32_MAX;  // its kernels count in int
    if (fits) {
      return {memory_of(view), minor == 1 ? CLBlastTransposeNo : CLBlastTransposeYes,
              static_cast<size_t>(offset), static_cast<size_t>(leading)};
    }
  }
  throw Failure{OARLOCK_UNSUPPORTED};
}

/// out = beta * out + alpha * (x @ y)
struct Product {
  Matrix out;
  Matrix x;
  Matrix y;
  size_t m;
  size_t n;
  size_t k;
  double alpha;
  double beta;

  /// Leaves this with the first half of the longest axis, and returns the second.
  Product split() {
    Product rest = *this;
    if (k > std::max(m, n)) {
      rest.k -= k /= 2;
      rest.x.skip(1, k);
      rest.y.skip(0, k);
      rest.beta = 1;
    } else if (m >= n) {
      rest.m -= m /= 2;
      rest.x.skip(0, m);
      rest.out.skip(0, m);
    } else {
      rest.n -= n /= 2;
      rest.y.skip(1, n);
      rest.out.skip(1, n);
    }
    return rest;
  }
};

/// CLBlast pads all three matrices to whole tiles in one buffer, which it indexes with an int. For
/// a thin product that is many times their size.
template <class T, auto kWorkspaceBytes, auto kMultiply>
void multiply(const Queue& queue, Product product) {
  auto& [out, x, y, m, n, k, alpha, beta] = product;
  cl_command_queue handle = queue.handle;
  size_t bytes = 0;
  check(kWorkspaceBytes(CLBlastLayoutRowMajor, x.transpose, y.transpose, m, n, k, x.offset,
                        x.leading, y.offset, y.leading, out.offset, out.leading, &handle, &bytes),
        "CLBlast's GemmTempBufferSize");
  if (bytes > std::min<uint64_t>(queue.device.largest_buffer(), INT32_MAX * sizeof(T))) {
    const Product rest = product.split();
    for (const Product& half : {product, rest})
      multiply<T, kWorkspaceBytes, kMultiply>(queue, half);
    return;
  }
  check(kMultiply(CLBlastLayoutRowMajor, x.transpose, y.transpose, m, n, k, static_cast<T>(alpha),
                  x.memory, x.offset, x.leading, y.memory, y.offset, y.leading,
                  static_cast<T>(beta), out.memory, out.offset, out.leading, &handle, nullptr),
        "CLBlast's GEMM");
  queue.flush();
}

/// CLBlast does not watch for a partial sum that overflows.
template <class T>
void repair_overflow(const Queue& queue, const OarlockGemm& args) {
  OarlockView x = args.x;
  OarlockView y = args.y;
  const std::array steps{byte_stride(x, 1), byte_stride(y, 0)};
  x.strides[1] = y.strides[0] = 0;
  const Loops elements = Operands(args.out, args.input, x, y).loops();
  queue.run(queue.program_for(args.out.dtype), "repair_product", elements.count, elements,
            args.out.buffer, args.input.buffer, x.buffer, y.buffer, x.shape[1], steps,
            static_cast<T>(args.alpha), static_cast<T>(args.beta));
}

}  // namespace

void gemm(const Queue& queue, const OarlockGemm* args) {
  const OarlockView& out = args->out;
  queue.require(out.dtype);
  const Matrix x = matrix_of(args->x);
  const Matrix y = matrix_of(args->y);
  const Matrix result = matrix_of(out);
  if (is_half(out.dtype) || result.transpose != CLBlastTransposeNo) {
    throw Failure{OARLOCK_UNSUPPORTED};
  }
  // A NaN left in `out` must not depend on CLBlast's way with a beta of 0.
  const bool has_input = args->input.buffer != nullptr;
  has_input ? copy(queue, &out, &args->input) : fill(queue, &out, {});
  const auto size = [](int64_t extent) { return static_cast<size_t>(extent); };
  const Product product{result,
                        x,
                        y,
                        size(out.shape[0]),
                        size(out.shape[1]),
                        size(args->x.shape[1]),
                        args->alpha,
                        has_input ? args->beta : 0};
  // CLBlast's caches may throw when two threads miss in them at once. Its calls only queue work.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (out.dtype == OARLOCK_FLOAT64) {
    multiply<double, CLBlastDGemmTempBufferSize, CLBlastDgemm>(queue, product);
    repair_overflow<double>(queue, *args);
  } else {
    multiply<float, CLBlastSGemmTempBufferSize, CLBlastSgemm>(queue, product);
    repair_overflow<float>(queue, *args);
  }
}

}  // namespace oarlock::opencl
