#include "cuda/grouping.h"

#include "cuda/elements.h"
#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

struct KeyReader {
  explicit KeyReader(const Keys& keys)
      : loops(keys.nest),
        index(keys.index.view),
        batch_length(keys.batch_length),
        extent(keys.index.extent),
        destinations(keys.destinations),
        wrap(keys.index.wrap != 0) {}

  OARLOCK_DEVICE int64_t operator()(int64_t i) const {
    const int64_t row = checked_index(index_at(index, loops.at(i).of[0]), extent, wrap);
    return row < 0 ? destinations : batch_length.divmod(i).quotient * extent + row;
  }

  Loops<1> loops;
  Operand index;
  FastDivisor batch_length;
  int64_t extent;
  int64_t destinations;
  bool wrap;
};

/// A stable sort of `count` entries by key. An output with only a type goes to scratch memory.
struct SortJob {
  int64_t count;
  int64_t largest_key;
  Operand order;
  /// Offset g is the first slot whose key is at least g, but the last is that of `largest_key`.
  Operand offsets{};
  int64_t offset_count = 0;
  /// For sparse keys: offset g is instead the first slot with the same key as slot g.
  bool has_offset_per_slot = false;
  Operand keys{};
};

// Few entries are sorted by the next two kernels, where CUB and the kernels around it would take up
// to 14 launches and memsets. They sort 64-bit words that have the key above the entry's number, so
// no two are equal and any sort is stable. The limits are estimates, not measurements.

constexpr int kTile = 2048;
constexpr int64_t kMaxTiles = 32;
/// Binary searches in `MergeTiles`: in all, and if the block of `SortTiles` does them itself.
constexpr int64_t kMaxSearches = 1 << 22;
constexpr int64_t kMaxSearchesInOneBlock = 4096;

/// Merges sorted tiles by rank: a word's slot is the number of smaller words in all of them. An
/// offset is the rank of the smallest word with its key.
struct MergeTiles {
  /// The entries, and then the offsets that are not written with an entry.
  int64_t count;
  SortJob job;
  int tile_count;
  uint64_t* tiles = nullptr;

  OARLOCK_DEVICE void operator()(int64_t step) const { run(tiles, step); }

  OARLOCK_DEVICE void run(const uint64_t* words, int64_t step) const {
    const auto store_offset = [&](int64_t g, uint64_t key) {
      store_index(job.offsets, g * job.offsets.size, rank(words, key << 32));
    };
    if (step >= job.count) {
      const int64_t g = job.offset_count - (count - step);
      return store_offset(g, step == count - 1 ? job.largest_key : g);
    }
    const uint64_t word = words[step];
    const int64_t slot = tile_count == 1 ? step : rank(words, word);
    store_index(job.keys, slot * job.keys.size, word >> 32);
    store_index(job.order, slot * job.order.size, word & UINT32_MAX);
    if (job.has_offset_per_slot) store_offset(slot, word >> 32);
  }

  OARLOCK_DEVICE int rank(const uint64_t* words, uint64_t word) const {
    int total = 0;
    // Branch-free and unrolled, so that the loads of several searches overlap.
#pragma unroll 4
    for (int t = 0; t < tile_count; ++t, words += kTile) {
      int smaller = 0;
#pragma unroll
      for (int half = kTile / 2; half > 0; half /= 2) {
        smaller += words[smaller + half - 1] < word ? half : 0;
      }
      total += smaller + (words[smaller] < word ? 1 : 0);
    }
    return total;
  }
};

/// A block reads the keys of one tile, and sorts them in shared memory with a bitonic network.
template <class Key>
struct SortTiles {
  Key key_of;
  /// If it has no `tiles` to write, the one block runs it.
  MergeTiles merge;

  OARLOCK_DEVICE void operator()() const {
    __shared__ uint64_t words[kTile];
    const int64_t first = int64_t{blockIdx.x} * kTile;
    const auto length = static_cast<int>(min64(merge.job.count - first, kTile));
    for (int i = threadIdx.x; i < kTile; i += kBlockThreads) {
      words[i] = i < length ? key_of(first + i) << 32 | (first + i) : UINT64_MAX;
    }
    // In this form of the network every comparison is ascending, so the padding never moves.
    for (int size = 2; size < 2 * length; size *= 2) {
      for (int stride = size / 2; stride > 0; stride /= 2) {
        __syncthreads();
        for (int pair = threadIdx.x;; pair += kBlockThreads) {
          const int low = 2 * pair - (pair & (stride - 1));
          if (low >= length) break;
          const int high = low ^ (stride == size / 2 ? size - 1 : stride);
          const uint64_t a = words[low];
          const uint64_t b = words[high];
          if (a > b) words[low] = b, words[high] = a;
        }
      }
    }
    __syncthreads();
    if (merge.tiles == nullptr) {
      for (int step = threadIdx.x; step < merge.count; step += kBlockThreads)
        merge.run(words, step);
    } else {
      for (int i = threadIdx.x; i < kTile; i += kBlockThreads) merge.tiles[first + i] = words[i];
    }
  }
};

/// Writes each entry's key and number, for CUB.
template <class Key>
struct WriteKeys {
  int64_t count;
  Key key_of;
  Operand keys;
  Operand numbers;

  OARLOCK_DEVICE void operator()(int64_t i) const {
    store_index(keys, i * keys.size, key_of(i));
    store_index(numbers, i * numbers.size, i);
  }
};

struct FindOffsets {
  int64_t count;
  SortJob job;

  OARLOCK_DEVICE void operator()(int64_t g) const {
    const int64_t key = g == count - 1            ? job.largest_key
                        : job.has_offset_per_slot ? entry(job.keys, g)
                                                  : g;
    store_index(job.offsets, g * job.offsets.size,
                first_where(job.count, [&](int64_t s) { return entry(job.keys, s) >= key; }));
  }
};

template <class Key>
Sorted sort_by_key(const Queue& queue, const Key& key_of, SortJob job) {
  const int64_t bytes = job.count * job.order.size;
  // Parts 3 to 5 are the sort's own.
  Scratch memory;
  const auto allocate = [&](int64_t workspace_bytes, int64_t input_bytes) {
    memory = Scratch(queue, {bytes, job.order.data == nullptr ? bytes : 0,
                             job.offsets.data == nullptr ? job.offset_count * job.offsets.size : 0,
                             workspace_bytes, input_bytes, input_bytes});
    job.keys = {memory.get(0), job.order.dtype};
    if (job.order.data == nullptr) job.order.data = memory.get(1);
    if (job.offsets.data == nullptr) job.offsets.data = memory.get(2);
  };
  const int64_t tiles = ceil_div(job.count, kTile);
  const int64_t steps = job.count + (job.has_offset_per_slot ? 1 : job.offset_count);
  if (tiles <= kMaxTiles && steps <= kMaxSearches / tiles && job.largest_key <= INT32_MAX) {
    const bool is_one_block = tiles == 1 && steps <= kMaxSearchesInOneBlock;
    allocate(is_one_block ? 0 : tiles * kTile * sizeof(uint64_t), 0);
    const MergeTiles merge{steps, job, static_cast<int>(tiles), memory.get<uint64_t>(3)};
    launch_blocks(queue, tiles, SortTiles<Key>{key_of, merge});
    if (!is_one_block) launch(queue, merge);
  } else {
    PairSort sort{job.count, std::max(ceil_log2(job.largest_key + 1), 1), job.order};
    const int64_t workspace_bytes = sort.workspace_bytes(queue);
    allocate(workspace_bytes, bytes);
    const OarlockDType dtype = job.order.dtype;
    sort = {job.count, sort.bits, {memory.get(4), dtype}, {memory.get(5), dtype},
            job.keys,  job.order};
    launch(queue, WriteKeys<Key>{job.count, key_of, sort.keys, sort.values});
    sort.run(queue, memory.get(3), workspace_bytes);
    launch(queue, FindOffsets{job.offset_count, job});
  }
  return {std::move(memory), job.keys, job.order, job.offsets};
}

Sorted sort(const Queue& queue, const Keys& keys, const Operand& order, const Operand& offsets = {},
            int64_t offset_count = 0, bool has_offset_per_slot = false) {
  if (order.size < size_of(keys.dtype())) throw Failure{OARLOCK_UNSUPPORTED};
  return sort_by_key(
      queue, KeyReader(keys),
      {keys.count, keys.destinations, order, offsets, offset_count, has_offset_per_slot});
}

struct FindLast {
  int64_t count;
  KeyReader key_of;
  long long* last;

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    // From the end, so that most entries of a popular destination can skip the atomic.
    const int64_t i = count - 1 - thread;
    const int64_t key = key_of(i);
    if (key < key_of.destinations && *static_cast<volatile long long*>(last + key) < i) {
      atomicMax(last + key, static_cast<long long>(i));
    }
  }
};

/// 0 for a slot that starts a run of equal keys, and else 1. One extra slot has the key `absent`,
/// so the last run is always that of the skipped entries.
struct ContinuesRun {
  Operand keys;
  int64_t count;
  int64_t absent;

  OARLOCK_DEVICE int64_t operator()(int64_t s) const {
    return s > 0 && entry(keys, s - 1) == (s < count ? entry(keys, s) : absent);
  }
};

}  // namespace

Grouped::Grouped(const Queue& queue, const Keys& entries)
    : Sorted(sort(queue, entries, {nullptr, entries.dtype()}, {nullptr, entries.dtype()},
                  entries.groups() + 1, entries.are_sparse())),
      groups(entries.groups()),
      group_keys(entries.are_sparse() ? keys : Operand()) {}

IndexBuffer last_entries(const Queue& queue, const Keys& keys) {
  IndexBuffer last(queue, keys.destinations, OARLOCK_INT64);
  set_bytes(queue, last.memory.get(), 0xff, keys.destinations * last.operand.size);
  launch(queue, FindLast{keys.count, KeyReader(keys), last.memory.get<long long>()});
  return last;
}

void group_by(const Queue& queue, const OarlockGroups* out, int32_t*, const OarlockIndex* ids) {
  sort(queue, Keys(*ids), out->order, out->offsets, ids->extent + 1);
}

void group_distinct(const Queue& queue, const OarlockDistinct* args) {
  const Keys keys(args->ids);
  const Sorted sorted = sort(queue, keys, args->out.order);
  // One more sort, on one bit, brings the slots that start runs to the front. They are the offsets.
  const IndexBuffer starts(queue, 1, OARLOCK_INT64);
  sort_by_key(queue, ContinuesRun{sorted.keys, keys.count, keys.destinations},
              {keys.count + 1, 1, args->out.offsets, starts.operand, 1});
  const OarlockView count = vector_view(starts.operand, 1);
  download(queue, args->group_count, &count);
  *args->in_order = 0;
  const int64_t found = --*args->group_count;
  OarlockGather rows{vector_view(args->rows, found),
                     vector_view(sorted.keys, found),
                     1,
                     {vector_view(args->out.offsets, found), keys.count, 0, 1}};
  rows.table.strides[0] = 0;
  if (found > 0) gather(queue, &rows);
}

}  // namespace oarlock::cuda
