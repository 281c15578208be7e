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

/// Writes each entry's key and number, for the sort.
template <class Key>
struct WriteKeys {
  static constexpr int kSteps = 1;
  int64_t count;
  Key key_of;
  Operand keys;
  Operand numbers;

  OARLOCK_DEVICE void operator()() const {
    const int64_t i = thread_index();
    if (i >= count) return;
    store_index(keys, i * keys.size, key_of(i));
    store_index(numbers, i * numbers.size, i);
  }
};

/// Sorts the numbers up to `count` into `order`, or if that has only a type, into scratch memory.
template <class Key>
Sorted sort_by_key(const Queue& queue, int64_t count, const Key& key_of, int64_t largest_key,
                   Operand order, int64_t offset_count = 0) {
  PairSort sort{count, std::max(ceil_log2(largest_key + 1), 1), order};
  const int64_t bytes = count * order.size;
  const int64_t workspace_bytes = sort.workspace_bytes(queue);
  Scratch memory(queue, {bytes, bytes, bytes, order.data == nullptr ? bytes : 0,
                         offset_count * order.size, workspace_bytes});
  const auto part = [&](int number) { return Operand(memory.get(number), order.dtype); };
  if (order.data == nullptr) order = part(3);
  const Operand offsets = part(4);
  sort = {count, sort.bits, part(0), part(1), part(2), order};
  launch(queue, WriteKeys<Key>{count, key_of, sort.keys, sort.values});
  sort.run(queue, memory.get(5), workspace_bytes);
  return {std::move(memory), sort.sorted_keys, order, offsets};
}

Sorted sort(const Queue& queue, const Keys& keys, const Operand& order, int64_t offset_count = 0) {
  return sort_by_key(queue, keys.count, KeyReader(keys), keys.destinations, order, offset_count);
}

/// Finds where each group starts among the sorted keys, and where the last one ends.
struct FindOffsets {
  static constexpr int kSteps = 1;
  int64_t count;
  Operand offsets;
  Operand sorted_keys;
  int64_t slots;
  int64_t last_key;
  Operand key_of_group{};

  OARLOCK_DEVICE void operator()() const {
    const int64_t g = thread_index();
    if (g >= count) return;
    const int64_t key = g == count - 1 ? last_key : entry(key_of_group, g);
    store_index(offsets, g * offsets.size,
                first_where(slots, [&](int64_t s) { return entry(sorted_keys, s) >= key; }));
  }
};

struct FindLast {
  static constexpr int kSteps = 1;
  int64_t count;
  KeyReader key_of;
  long long* last;

  OARLOCK_DEVICE void operator()() const {
    // From the end, so that most entries of a popular destination can skip the atomic.
    const int64_t i = count - 1 - thread_index();
    if (i < 0) return;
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

void require_types(const Keys& keys, const OarlockGroups& out) {
  if (size_of(out.order.dtype) < size_of(keys.dtype())) throw Failure{OARLOCK_UNSUPPORTED};
}

}  // namespace

Grouped::Grouped(const Queue& queue, const Keys& entries)
    : Sorted(sort(queue, entries, {nullptr, entries.dtype()}, entries.groups() + 1)),
      groups(entries.groups()),
      group_keys(entries.are_sparse() ? keys : Operand()) {
  launch(queue,
         FindOffsets{groups + 1, offsets, keys, entries.count, entries.destinations, group_keys});
}

IndexBuffer last_entries(const Queue& queue, const Keys& keys) {
  IndexBuffer last(queue, keys.destinations, OARLOCK_INT64);
  set_bytes(queue, last.memory.get(), 0xff, keys.destinations * last.operand.size);
  launch(queue, FindLast{keys.count, KeyReader(keys), last.memory.get<long long>()});
  return last;
}

void group_by(const Queue& queue, const OarlockGroups* out, int32_t*, const OarlockIndex* ids) {
  const Keys keys(*ids);
  require_types(keys, *out);
  const Sorted sorted = sort(queue, keys, out->order);
  launch(queue, FindOffsets{keys.destinations + 1, out->offsets, sorted.keys, keys.count,
                            keys.destinations});
}

void group_distinct(const Queue& queue, const OarlockDistinct* args) {
  const Keys keys(args->ids);
  require_types(keys, args->out);
  const Sorted sorted = sort(queue, keys, args->out.order);
  // One more sort, on one bit, brings the slots that start runs to the front. They are the offsets.
  const Sorted continues =
      sort_by_key(queue, keys.count + 1, ContinuesRun{sorted.keys, keys.count, keys.destinations},
                  1, args->out.offsets);
  const IndexBuffer starts(queue, 1, OARLOCK_INT64);
  launch(queue, FindOffsets{1, starts.operand, continues.keys, keys.count + 1, 1});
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
