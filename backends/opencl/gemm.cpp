// Whatever CLBlast cannot take as it lies is refused, and the core offers it dense or widened.
#include <clblast_c.h>

#include "opencl/primitives.h"

namespace oarlock::opencl {
namespace {

struct Matrix {
  CLBlastTranspose transpose;
  size_t offset;
  size_t leading;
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
      return {minor == 1 ? CLBlastTransposeNo : CLBlastTransposeYes, static_cast<size_t>(offset),
              static_cast<size_t>(leading)};
    }
  }
  throw Failure{OARLOCK_UNSUPPORTED};
}

}  // namespace

void gemm(const Queue& queue, const OarlockGemm* args) {
  const OarlockView& out = args->out;
  queue.require(out.dtype);
  const Matrix x = matrix_of(args->x);
  const Matrix y = matrix_of(args->y);
  const Matrix result = matrix_of(out);
  if (out.dtype < OARLOCK_FLOAT32 || result.transpose != CLBlastTransposeNo) {
    throw Failure{OARLOCK_UNSUPPORTED};
  }
  // A NaN left in `out` must not depend on CLBlast's way with a beta of 0.
  const bool has_input = args->input.buffer != nullptr;
  has_input ? copy(queue, &out, &args->input) : fill(queue, &out, {});
  const auto multiply = [&](auto* function, auto alpha, auto beta) {
    cl_command_queue handle = queue.handle;
    check(function(CLBlastLayoutRowMajor, x.transpose, y.transpose, out.shape[0], out.shape[1],
                   args->x.shape[1], alpha, memory_of(args->x), x.offset, x.leading,
                   memory_of(args->y), y.offset, y.leading, beta, memory_of(out), result.offset,
                   result.leading, &handle, nullptr),
          "CLBlast's GEMM");
  };
  const double beta = has_input ? args->beta : 0;
  if (out.dtype == OARLOCK_FLOAT64) return multiply(CLBlastDgemm, args->alpha, beta);
  multiply(CLBlastSgemm, static_cast<float>(args->alpha), static_cast<float>(beta));
}

}  // namespace oarlock::opencl
