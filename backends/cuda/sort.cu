#include <cub/device/device_radix_sort.cuh>

#include "cuda/grouping.h"

namespace oarlock::cuda {
namespace {

/// With no workspace, it only returns the size of one.
size_t call_cub(const Queue& queue, const PairSort& sort, void* workspace, size_t bytes) {
  const auto sort_as = [&](auto word) {
    using Word = decltype(word);
    const auto words = [](const Operand& x) { return reinterpret_cast<Word*>(x.data); };
    check(cub::DeviceRadixSort::SortPairs(
              workspace, bytes, words(sort.keys), words(sort.sorted_keys), words(sort.values),
              words(sort.sorted_values), static_cast<Word>(sort.count), 0, sort.bits, queue.stream),
          "cub::DeviceRadixSort::SortPairs");
  };
  sort.keys.dtype == OARLOCK_INT32 ? sort_as(uint32_t{}) : sort_as(uint64_t{});
  return bytes;
}

}  // namespace

int64_t PairSort::workspace_bytes(const Queue& queue) const {
  return std::max<int64_t>(call_cub(queue, *this, nullptr, 0), 1);
}

void PairSort::run(const Queue& queue, void* workspace, int64_t bytes) const {
  call_cub(queue, *this, workspace, bytes);
}

}  // namespace oarlock::cuda
