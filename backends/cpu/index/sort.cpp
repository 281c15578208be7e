// A radix sort of ids into CSR form. One pass partitions them into buckets by their high bits; then
// each bucket is sorted within the cache. A stable sort has one right answer, so here the work may
// be split by thread count.
#include "cpu/index/sort.h"

#include <atomic>
#include <bit>
#include <numeric>
#include <tuple>
#include <utility>

#include "cpu/index/read_ahead.h"
#include "cpu/primitives.h"
#include "cpu/runtime/threads.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kBlockIds = 1024;
constexpr int64_t kIdsPerChunk = 8192;
/// Writing to more buckets than this at once thrashes L1.
constexpr int kBucketBits = 6;
/// Counters for `kDigitBits` fit in L1, and those for `kOnePassBits` in L2.
constexpr int kDigitBits = 11;
constexpr int kOnePassBits = 14;

bool needs_int64(const Ids& ids) { return std::max(ids.extent, ids.axes.count()) >= INT32_MAX; }

int bits_of(int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(value)));
}

/// The number of low bits that the first pass leaves unsorted.
int shift_for(int64_t extent, int64_t count) {
  const int bits = bits_of(extent);
  const bool one_pass =
      bits <= kOnePassBits || (bits <= kOnePassBits + 3 && count <= 16 * kIdsPerChunk);
  if (one_pass && extent <= 4 * count) return 0;
  const int bucket_bits = std::clamp(bits - kDigitBits - 1, kBucketBits, kBucketBits + 3);
  return std::max(0, bits - std::min(bucket_bits, bits_of(count / kIdsPerChunk)));
}

/// Skipped ids get the key `extent`, and so sort last.
template <class Index>
class Sorter {
 public:
  Sorter(const OarlockCall& call, const Ids& ids)
      : call_(call),
        ids_(ids),
        count_(ids.axes.count()),
        shift_(shift_for(ids.extent, count_)),
        buckets_((ids.extent >> shift_) + 1),
        chunks_(std::clamp<int64_t>(count_ / std::max(kIdsPerChunk, 2 * buckets_), 1,
                                    threads_for(call))),
        cursor_stride_(ceil_div(buckets_, 32) * 32),
        keys_(count_),
        cursors_(chunks_ * cursor_stride_) {
    read_keys();
  }

  bool in_order() const { return in_order_; }

  /// Fills `extent + 1` offsets, and `order` unless the ids are in order.
  void sort_dense(Index* offsets, Index* order) {
    if (in_order_) return offsets_of_sorted(offsets);
    if (shift_ == 0) {
      return distribute(offsets,
                        [=](Index slot, Index, int64_t i) { order[slot] = static_cast<Index>(i); });
    }
    sort_buckets([&](int64_t bucket, Entry* entries, int64_t start, int64_t count) {
      const int64_t low = bucket << shift_;
      const int64_t keys = std::min(int64_t{1} << shift_, ids_.extent + 1 - low);
      std::fill_n(offsets + low, keys, 0);
      // Placing from the back leaves each cursor at the start of its group.
      const Entry* last = entries + count - 1;
      const auto key_of = [=](int64_t i) { return last[-i].key; };
      for_each_read_ahead(0, count, key_of, [=](int64_t, Index key) { ++offsets[key]; });
      offsets[low] += static_cast<Index>(start);
      std::partial_sum(offsets + low, offsets + low + keys, offsets + low);
      for_each_read_ahead(
          0, count, key_of, [=](Index key) { return --offsets[key]; },
          [=](int64_t i, Index slot) { order[slot] = last[-i].position; });
    });
  }

  /// Returns the number of distinct ids. `offsets` has room for one more than there are ids.
  int64_t sort_sparse(Index* offsets, Index* order, Index* targets) {
    if (!in_order_) {
      sort_buckets([&](int64_t, Entry* entries, int64_t start, int64_t count) {
        const Scratch<Entry> spare(count);
        const Entry* sorted = sort_low_bits(entries, spare.get(), count);
        for (int64_t i = 0; i < count; ++i) {
          keys_[start + i] = sorted[i].key;
          order[start + i] = sorted[i].position;
        }
      });
    }
    const Index* keys = keys_.get();
    const int64_t present = std::lower_bound(keys, keys + count_, ids_.extent) - keys;
    int64_t groups = 0;
    for (int64_t i = 0; i < present; ++i) {
      offsets[groups] = static_cast<Index>(i);
      targets[groups] = keys[i];
      groups += static_cast<int64_t>(i == 0 || keys[i] != keys[i - 1]);
    }
    offsets[groups] = static_cast<Index>(present);
    return groups;
  }

 private:
  struct Entry {
    Index key;
    Index position;
  };

  int64_t chunk_start(int64_t chunk) const {
    return std::min(count_, ceil_div(count_, chunks_) * chunk);
  }

  void read_block(int64_t first, int64_t count) {
    int64_t decoded[kBlockIds];
    const Rows row{ids_.data + ids_.axes.at(first)[0], ids_.dtype, 0, ids_.axes.inner().stride[0]};
    if (!simd::decode(decoded, row, 1, count, {ids_.extent, ids_.wrap, 1})) {
      if (!ids_.skip) throw BadIndex();
      for (int64_t i = 0; i < count; ++i) decoded[i] = decoded[i] < 0 ? ids_.extent : decoded[i];
    }
    simd::convert(reinterpret_cast<char*>(keys_.get() + first),
                  sizeof(Index) == 4 ? OARLOCK_INT32 : OARLOCK_INT64,
                  reinterpret_cast<const char*>(decoded), OARLOCK_INT64, count);
  }

  void read_keys() {
    const int64_t inner = ids_.axes.inner().extent;
    std::atomic<bool> in_order = true;
    parallel_each(call_, chunks_, kBytesPerTask, [&](int64_t chunk) {
      const int64_t begin = chunk_start(chunk);
      const int64_t end = chunk_start(chunk + 1);
      for (int64_t first = begin; first < end;) {
        const int64_t count = std::min({kBlockIds, end - first, inner - first % inner});
        read_block(first, count);
        first += count;
      }
      if (!std::is_sorted(keys_.get() + begin, keys_.get() + end)) in_order = false;
    });
    in_order_ = in_order;
    for (int64_t chunk = 1; chunk < chunks_; ++chunk) {
      in_order_ &= keys_[chunk_start(chunk) - 1] <= keys_[chunk_start(chunk)];
    }
  }

  void offsets_of_sorted(Index* offsets) const {
    const Index* keys = keys_.get();
    parallel_for(call_, ids_.extent + 1, 8 + 8 * count_ / (ids_.extent + 1),
                 [&](int64_t low, int64_t high) {
                   const int64_t begin = std::lower_bound(keys, keys + count_, low) - keys;
                   const int64_t end = std::lower_bound(keys, keys + count_, high) - keys;
                   std::fill(offsets + low, offsets + high, static_cast<Index>(end));
                   for (int64_t i = end - 1; i >= begin; --i) {
                     offsets[keys[i]] = static_cast<Index>(i);
                   }
                   for (int64_t key = high - 2; key >= low; --key) {
                     offsets[key] = std::min(offsets[key], offsets[key + 1]);
                   }
                 });
  }

  /// One pass of a counting sort. Writes where each bucket starts, and calls `place(slot, key,
  /// position)` for each id.
  template <class Place>
  void distribute(Index* starts, const Place& place) {
    const auto bucket_of = [keys = keys_.get(), shift = shift_](int64_t i) {
      return keys[i] >> shift;
    };
    parallel_each(call_, chunks_, kBytesPerTask, [&](int64_t chunk) {
      Index* counts = cursors_.get() + chunk * cursor_stride_;
      std::fill_n(counts, buckets_, 0);
      for_each_read_ahead(chunk_start(chunk), chunk_start(chunk + 1), bucket_of,
                          [=](int64_t, Index bucket) { ++counts[bucket]; });
    });
    Index start = 0;
    for (int64_t bucket = 0; bucket < buckets_; ++bucket) {
      starts[bucket] = start;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        start += std::exchange(cursors_[chunk * cursor_stride_ + bucket], start);
      }
    }
    parallel_each(call_, chunks_, kBytesPerTask, [&](int64_t chunk) {
      Index* cursors = cursors_.get() + chunk * cursor_stride_;
      for_each_read_ahead(
          chunk_start(chunk), chunk_start(chunk + 1), bucket_of,
          [=](Index bucket) { return cursors[bucket]++; },
          [place, keys = keys_.get()](int64_t i, Index slot) { place(slot, keys[i], i); });
    });
  }

  /// Calls `sort(bucket, entries, start, count)` for each bucket.
  template <class Sort>
  void sort_buckets(const Sort& sort) {
    const Scratch<Index> starts(buckets_ + 1);
    const Scratch<Entry> entries(count_);
    distribute(starts.get(), [list = entries.get()](Index slot, Index key, int64_t i) {
      __builtin_prefetch(list + slot + 16, 1);
      list[slot] = {key, static_cast<Index>(i)};
    });
    starts[buckets_] = static_cast<Index>(count_);
    parallel_each(call_, buckets_, 16 * count_ / buckets_ + 1, [&](int64_t bucket) {
      sort(bucket, entries.get() + starts[bucket], starts[bucket],
           starts[bucket + 1] - starts[bucket]);
    });
  }

  /// Returns whichever of the two buffers holds the result.
  Entry* sort_low_bits(Entry* entries, Entry* spare, int64_t count) const {
    if (count <= 64) {
      std::sort(entries, entries + count, [](const Entry& a, const Entry& b) {
        return std::tie(a.key, a.position) < std::tie(b.key, b.position);
      });
      return entries;
    }
    const int passes = (shift_ + kDigitBits - 1) / kDigitBits;
    for (int pass = 0; pass < passes; ++pass, std::swap(entries, spare)) {
      const int bits = (shift_ + passes - 1) / passes;
      const auto digit = [=](int64_t i) {
        return (entries[i].key >> (pass * bits)) & ((1 << bits) - 1);
      };
      Index cursors[1 << kDigitBits];
      std::fill_n(cursors, 1 << bits, 0);
      for_each_read_ahead(0, count, digit, [&](int64_t, Index value) { ++cursors[value]; });
      std::exclusive_scan(cursors, cursors + (1 << bits), cursors, Index{0});
      for_each_read_ahead(
          0, count, digit, [&](Index value) { return cursors[value]++; },
          [=](int64_t i, Index slot) { spare[slot] = entries[i]; });
    }
    return entries;
  }

  const OarlockCall& call_;
  const Ids& ids_;
  const int64_t count_;
  const int shift_;
  const int64_t buckets_;
  const int64_t chunks_;
  const int64_t cursor_stride_;
  Scratch<Index> keys_;
  Scratch<Index> cursors_;
  bool in_order_ = false;
};

/// Calls `sort(sorter, offsets, order)` with the index type of `out`.
template <class Sort>
void with_sorter(const OarlockCall& call, const OarlockGroups& out, int32_t* in_order,
                 const OarlockIndex& ids, const Sort& sort) {
  const Ids list = Ids::of(ids);
  const auto typed = [&]<class Index>(Index) {
    Sorter<Index> sorter(call, list);
    sort(sorter, reinterpret_cast<Index*>(data_of(out.offsets)),
         reinterpret_cast<Index*>(data_of(out.order)));
    *in_order = static_cast<int32_t>(sorter.in_order());
  };
  out.offsets.dtype == OARLOCK_INT64 ? typed(int64_t{}) : typed(int32_t{});
}

}  // namespace

bool seem_sorted(const OarlockIndex& ids, const OarlockGroups& groups) {
  if (groups.offsets.buffer != nullptr) return groups.order.buffer == nullptr;
  const int64_t count = count_of(ids.view);
  const int64_t step = ceil_div(count, 64);
  // As an unsigned number, a skipped id sorts last.
  const auto id = [list = IndexVector(ids.view)](int64_t i) {
    return static_cast<uint64_t>(list[i]);
  };
  for (int64_t i = step; i < count; i += step) {
    if (id(i) < id(i - step)) return false;
  }
  return true;
}

SortedIds::SortedIds(const OarlockCall& call, const Ids& ids, bool sparse)
    : offset_bytes_(((sparse ? ids.axes.count() : ids.extent) + 1) * (needs_int64(ids) ? 8 : 4)),
      order_bytes_(ids.axes.count() * (needs_int64(ids) ? 8 : 4)),
      target_bytes_(sparse ? ids.axes.count() * (needs_int64(ids) ? 8 : 4) : 0) {
  needs_int64(ids) ? sort<int64_t>(call, ids, sparse) : sort<int32_t>(call, ids, sparse);
}

template <class Index>
void SortedIds::sort(const OarlockCall& call, const Ids& ids, bool sparse) {
  auto* offset_data = reinterpret_cast<Index*>(offset_bytes_.get());
  auto* order_data = reinterpret_cast<Index*>(order_bytes_.get());
  auto* target_data = reinterpret_cast<Index*>(target_bytes_.get());
  Sorter<Index> sorter(call, ids);
  if (sparse) {
    groups = sorter.sort_sparse(offset_data, order_data, target_data);
    targets = target_data;
  } else {
    sorter.sort_dense(offset_data, order_data);
    groups = ids.extent;
  }
  offsets = offset_data;
  if (!sorter.in_order()) order = order_data;
}

void group_by(const OarlockCall& call, const OarlockGroups* out, int32_t* in_order,
              const OarlockIndex* ids) {
  with_sorter(call, *out, in_order, *ids,
              [](auto& sorter, auto* offsets, auto* order) { sorter.sort_dense(offsets, order); });
}

void group_distinct(const OarlockCall& call, const OarlockDistinct* args) {
  with_sorter(call, args->out, args->in_order, args->ids,
              [&]<class Index>(auto& sorter, Index* offsets, Index* order) {
                auto* rows = reinterpret_cast<Index*>(data_of(args->rows));
                *args->group_count = sorter.sort_sparse(offsets, order, rows);
              });
}

}  // namespace oarlock::cpu
