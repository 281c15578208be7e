// The linear recurrence y -> factor * y + term, for the gradient of a product. Several steps
// compose into one of the same form, so when sequences are few and long, they are split into chunks
// and scanned at two levels.
#include "cuda/elements.h"
#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

constexpr int64_t kChunk = 256;
constexpr int64_t kEnoughSequences = 1 << 14;

/// One thread per chunk of a sequence. The `chunk_` arrays are dense [outer, chunks, inner].
struct Scan {
  int64_t count;
  FastDivisor inner;
  FastDivisor chunks;
  int64_t chunk_length;
  int64_t length;
  bool reverse;
  Operand factors;
  Operand terms;
  double first;
  /// If null, the thread only writes the composed step, to `chunk_factors` and `chunk_terms`.
  Operand out{};
  double* chunk_factors = nullptr;
  double* chunk_terms = nullptr;
  const double* chunk_firsts = nullptr;

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    const DivMod column = inner.divmod(thread);
    const DivMod chunk = chunks.divmod(column.quotient);
    const bool writes = out.data != nullptr;
    double state = !writes ? 0 : chunk_firsts != nullptr ? chunk_firsts[thread] : first;
    double product = 1;
    const int64_t end = min64((chunk.remainder + 1) * chunk_length, length);
    for (int64_t i = chunk.remainder * chunk_length; i < end; ++i) {
      const int64_t step = chunk.quotient * length + (reverse ? length - 1 - i : i);
      const int64_t at = (step * inner.value() + column.remainder) * factors.size;
      const double factor = load_any<double>(factors.data + at, factors.dtype);
      if (writes) store_any(out.data + at, out.dtype, state);
      product *= factor;
      // While composing, 0 means no term yet, and an infinite factor must not turn that into NaN.
      if (writes || state != 0) state *= factor;
      if (terms.data != nullptr) state += load_any<double>(terms.data + at, terms.dtype);
    }
    if (!writes) chunk_factors[thread] = product, chunk_terms[thread] = state;
  }
};

}  // namespace

void scan(const Queue& queue, const OarlockScan* args) {
  const int64_t* shape = args->out.shape;
  const int64_t sequences = shape[0] * shape[2];
  const int64_t chunk_length =
      sequences < kEnoughSequences && shape[1] > 4 * kChunk ? kChunk : shape[1];
  const int64_t chunks = ceil_div(shape[1], chunk_length);
  Scan kernel{sequences * chunks, FastDivisor(shape[2]), FastDivisor(chunks), chunk_length,
              shape[1],           args->reverse != 0,    args->factors,       args->terms,
              args->first};
  const Scratch memory(queue, chunks > 1 ? 3 * kernel.count : 0, sizeof(double));
  if (chunks > 1) {
    kernel.chunk_factors = memory.get<double>();
    kernel.chunk_terms = kernel.chunk_factors + kernel.count;
    launch(queue, kernel);
    double* firsts = kernel.chunk_terms + kernel.count;
    OarlockView model = args->out;
    model.shape[1] = chunks;
    const auto view = [&](double* data) { return dense_like(model, data, OARLOCK_FLOAT64); };
    const OarlockScan of_chunks{view(firsts), view(kernel.chunk_factors), view(kernel.chunk_terms),
                                args->first, 0};
    scan(queue, &of_chunks);
    kernel.chunk_firsts = firsts;
  }
  kernel.out = args->out;
  launch(queue, kernel);
}

}  // namespace oarlock::cuda
