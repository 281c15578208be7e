#include "cpu/primitives.h"
#include "cpu/runtime/threads.h"

namespace oarlock::cpu {
namespace {

/// This many independent sequences advance together, to hide the latency of each.
constexpr int64_t kSequences = 8;
constexpr int64_t kAdjacentSequences = 256;

template <class T>
void scan_as(const OarlockCall& call, const OarlockScan& args) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t length = args.out.shape[1];
  const int64_t inner = args.out.shape[2];
  const bool adjacent = inner >= kSequences;
  const int64_t sequences = adjacent ? inner : args.out.shape[0];
  const int64_t slices = adjacent ? args.out.shape[0] : inner;
  const int64_t batch = adjacent ? kAdjacentSequences : kSequences;
  const int64_t sequence_stride = (adjacent ? 1 : length * inner) * kSize;
  const int64_t slice_stride = (adjacent ? length * inner : 1) * kSize;
  const int64_t batches = ceil_div(sequences, batch);
  parallel_each(call, slices * batches, 3 * batch * length * kSize, [&](int64_t task) {
    char* const out = data_of(args.out);
    const char* const factors = data_of(args.factors);
    const char* const terms = args.terms.buffer != nullptr ? data_of(args.terms) : nullptr;
    const int64_t first = task / slices * batch;
    const int64_t count = std::min(batch, sequences - first);
    const int64_t stride = sequence_stride;
    T state[kAdjacentSequences];
    std::fill_n(state, count, static_cast<T>(args.first));
    for (int64_t i = 0; i < length; ++i) {
      const int64_t origin = task % slices * slice_stride + first * stride +
                             (args.reverse != 0 ? length - 1 - i : i) * inner * kSize;
      for (int64_t s = 0; s < count; ++s) {
        const int64_t at = origin + s * stride;
        store(out + at, state[s]);
        state[s] *= load<T>(factors + at);
        if (terms != nullptr) state[s] += load<T>(terms + at);
      }
    }
  });
}

}  // namespace

void scan(const OarlockCall& call, const OarlockScan* args) {
  args->out.dtype == OARLOCK_FLOAT32 ? scan_as<float>(call, *args) : scan_as<double>(call, *args);
}

}  // namespace oarlock::cpu
