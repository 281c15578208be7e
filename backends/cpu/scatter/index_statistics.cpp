// Cheap statistics of a scatter's index: whether it is sorted, and how often an id repeats.
#include <atomic>
#include <bit>
#include <numeric>

#include "cpu/index/read_ahead.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/scatter/job.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kMinOrderCheck = int64_t{16} << 10;

/// Whether one of the `steps` positions after the first is negative, or less than the one before.
template <class Index>
bool is_unsorted(const Rows& index, int64_t steps) {
  using Bits = std::make_unsigned_t<Index>;
  const auto signs_by = [&](int64_t stride) {
    Bits signs = 0;
    for (int64_t i = 0; i < steps; ++i) {
      const auto next = load<Bits>(index.data + (i + 1) * stride);
      signs |= next | (next - load<Bits>(index.data + i * stride));
    }
    return static_cast<Index>(signs);
  };
  // The constant lets the compiler use vectors.
  return (index.row_stride == sizeof(Index) ? signs_by(sizeof(Index))
                                            : signs_by(index.row_stride)) < 0;
}

/// Whether no destination gets more than `kMaxRun` updates, from a hashed histogram. Collisions can
/// only raise a count.
bool has_only_short_groups(const OarlockCall& call, const ScatterJob& job) {
  const int bits =
      std::max(1, static_cast<int>(std::bit_width(static_cast<uint64_t>(job.count / 32))));
  const int64_t size = int64_t{1} << bits;
  const int64_t parts = std::clamp<int64_t>(job.count >> 15, 1, std::min(8, threads_for(call)));
  const Scratch<uint16_t> counters(parts * size);
  const ScatterJob column = job.part(0, 0, 1);
  parallel_each(call, parts, kBytesPerTask, [&](int64_t part) {
    uint16_t* own = counters.get() + part * size;
    std::fill_n(own, size, 0);
    const int64_t length = ceil_div(job.count, parts);
    UpdateReader reader(column, part * length, std::min(job.count, (part + 1) * length), false, 1,
                        0);
    unsigned seen = 0;  // once any counter is past the limit, the answer is known
    for (const UpdateBlock* block; seen < simd::kMaxRun && (block = reader.next()) != nullptr;) {
      const auto slot_of = [keys = block->keys, shift = 64 - bits](int64_t i) {
        return static_cast<uint64_t>(keys[i]) * 0x9E3779B97F4A7C15U >> shift;
      };
      for_each_read_ahead(0, block->count, slot_of,
                          [&](int64_t, uint64_t slot) { seen |= own[slot]++; });
    }
  });
  uint16_t* totals = counters.get();
  for (int64_t part = 1; part < parts; ++part) {
    std::transform(totals, totals + size, totals + part * size, totals, std::plus());
  }
  return std::reduce(totals, totals + size, uint16_t{0},
                     [](uint16_t a, uint16_t b) { return std::max(a, b); }) <= simd::kMaxRun;
}

}  // namespace

void find_order(const OarlockCall& call, ScatterJob& job) {
  constexpr int64_t kBlock = simd::kMaxRun / 2;
  if (job.count < kMinOrderCheck || job.positions.rank() > 1 || !job.has_one_index() ||
      job.position(0) < 0 || job.position(job.count - 1) >= job.extent) {
    return;
  }
  std::atomic<bool> unsorted = false;
  std::atomic<bool> has_long_group = false;
  const auto check = [&](int64_t block, int64_t end) {
    for (; block < end && !unsorted.load(std::memory_order_relaxed); ++block) {
      const int64_t first = block * kBlock;
      const int64_t last = std::min(first + kBlock, job.count - 1);
      const Rows index = job.index.from(first, 0);
      if ((index.dtype == OARLOCK_INT64 ? is_unsorted<int64_t>
                                        : is_unsorted<int32_t>)(index, last - first))
        unsorted = true;
      if (last - first == kBlock && job.position(first) == job.position(last)) {
        has_long_group.store(true, std::memory_order_relaxed);
      }
    }
  };
  check(0, 1);  // most unsorted indices show it at once
  if (!unsorted) parallel_for(call, ceil_div(job.count, kBlock), 8 * kBlock, check);
  job.in_order = !unsorted;
  if (job.in_order && !has_long_group) job.max_group_size = simd::kMaxRun;
}

void find_short_groups(const OarlockCall& call, ScatterJob& job) {
  if (job.max_group_size > simd::kMaxRun && !job.in_order && job.has_one_index() &&
      has_only_short_groups(call, job)) {
    job.max_group_size = simd::kMaxRun;
  }
}

}  // namespace oarlock::cpu
