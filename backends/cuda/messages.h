#pragma once

#include "cuda/elements.h"
#include "cuda/reduce_job.h"

// The message of an edge: its source row, combined with its weight. `aggregate` and `edge_winners`
// must agree on it to the bit.
namespace oarlock::cuda {

/// Whether one weight serves each pack of `width` columns, or their weights are a pack too.
template <class T>
bool weights_fit(const EdgeEffects& edges, int64_t column_stride, uint64_t row_bits, int width) {
  const int64_t depth = edges.depth.value();
  if (edges.weights.data == nullptr || depth % width == 0) return true;
  return depth == 1 && has_packs<T>(edges.weights, column_stride, row_bits, width);
}

/// The bits of an edge's mask from `column` to the end of its byte.
OARLOCK_DEVICE unsigned mask_bits(const EdgeEffects& edges, int64_t edge, int64_t column) {
  return as<uint8_t>(edges.mask.data + edge * edges.mask_stride + (column >> 3)) >> (column & 7);
}

template <class T, int U, int V>
OARLOCK_DEVICE void apply_weights(T (&values)[U][V], const T (&weights)[U][V],
                                  const EdgeEffects& edges) {
#pragma unroll
  for (int u = 0; u < U; ++u) {
#pragma unroll
    for (int v = 0; v < V; ++v) {
      T& value = values[u][v];
      value = edges.adds ? plus(value, weights[u][v]) : times(value, weights[u][v]);
      if constexpr (!kIsFloat<T>) {
        if (edges.weights.size == 4) value = static_cast<int32_t>(value);
      }
    }
  }
}

}  // namespace oarlock::cuda
