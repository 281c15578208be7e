#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace cub {

struct DeviceRadixSort {
  /// Stable, and blind to the bits outside the range. With no workspace, it gives that its size.
  template <class Key, class Value, class Count>
  static cudaError_t SortPairs(void* workspace, size_t& bytes, const Key* keys, Key* sorted_keys,
                               const Value* values, Value* sorted_values, Count count,
                               int first_bit, int end_bit, cudaStream_t stream) {
    const size_t needed = count * (sizeof(Key) + sizeof(Value));
    if (workspace == nullptr) return bytes = needed, cudaSuccess;
    if (bytes < needed || first_bit != 0 || end_bit <= 0 || end_bit > int{8 * sizeof(Key)}) {
      return cudaErrorInvalidValue;
    }
    // So that `operations` counts what CUB 3.0 queues. Past one tile that is two memsets, a
    // histogram and a scan, and then a memset and a kernel for every 8 bits.
    const int operations = count <= 4864 ? 1 : 4 + 2 * ((end_bit + 7) / 8);
    for (int i = 1; i < operations; ++i) stand_in::enqueue(stream, [] {});
    return stand_in::enqueue(stream, [=] {
      std::memset(workspace, 0xa5, needed);
      std::vector<std::pair<Key, Count>> places(count);
      const Key used = ~Key{0} >> (8 * sizeof(Key) - end_bit);
      for (Count i = 0; i < count; ++i) places[i] = {keys[i] & used, i};
      std::sort(places.begin(), places.end());
      for (Count i = 0; i < count; ++i) {
        sorted_keys[i] = keys[places[i].second];
        sorted_values[i] = values[places[i].second];
      }
    });
  }
};

}  // namespace cub
