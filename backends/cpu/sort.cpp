// A stable sort has one right answer, so here the work may be cut by thread count. One pass splits
// the ids into buckets by their high bits; then each bucket is sorted within the cache.
#include "cpu/sort.h"

#include <atomic>
#include <bit>
#include <numeric>
#include <tuple>
#include <utility>

#include "cpu/primitives.h"
#include "cpu/simd/kernels.h"
#include "cpu/threads.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kBlockIds = 1024;
constexpr int64_t kIdsPerBucket = 8192;
constexpr int kMostBucketBits = 8;
constexpr int kDigitBits = 11;

bool needs_int64(const Ids& ids) { return std::max(ids.extent, ids.axes.count()) >= INT32_MAX; }

int bits_of(int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(value)));
}

/// Skipped ids get the key `extent`, and so sort last.
template <class Index>
class Sorter {
 public:
  Sorter(const OarlockCall& call, const Ids& ids)
      : call_(call),
        ids_(ids),
        count_(ids.axes.count()),
        shift_(std::max(
            0, bits_of(ids.extent) - std::min(kMostBucketBits, bits_of(count_ / kIdsPerBucket)))),
        buckets_((ids.extent >> shift_) + 1),
        chunks_(std::clamp<int64_t>(count_ / (4 * kIdsPerBucket), 1, 2 * threads_for(call))),
        keys_(count_),
        cursors_(chunks_ * kCursorStride) {
    read_keys();
  }

  bool in_order() const { return in_order_; }

  /// Fills `extent + 1` offsets, and `order` unless the ids are in order.
  void sort_dense(Index* offsets, Index* order) {
    if (in_order_) return offsets_of_sorted(offsets);
    sort_buckets([&](int64_t bucket, Entry* entries, int64_t start, int64_t count) {
      const int64_t low = bucket << shift_;
      const int64_t keys = std::min(int64_t{1} << shift_, ids_.extent + 1 - low);
      std::fill_n(offsets + low, keys, 0);
      for (int64_t i = 0; i < count; ++i) ++offsets[entries[i].key];
      // Placing from the back leaves each cursor at the start of its group.
      offsets[low] += static_cast<Index>(start);
      std::partial_sum(offsets + low, offsets + low + keys, offsets + low);
      for (int64_t i = count - 1; i >= 0; --i)
        order[--offsets[entries[i].key]] = entries[i].position;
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
  static constexpr int64_t kCursorStride = int64_t{1} << kMostBucketBits;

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
                   for (int64_t i = end - 1; i >= begin; --i)
                     offsets[keys[i]] = static_cast<Index>(i);
                   for (int64_t key = high - 2; key >= low; --key) {
                     offsets[key] = std::min(offsets[key], offsets[key + 1]);
                   }
                 });
  }

  /// Calls `sort(bucket, entries, start, count)` for each bucket.
  template <class Sort>
  void sort_buckets(const Sort& sort) {
    const Index* keys = keys_.get();
    const int shift = shift_;
    parallel_each(call_, chunks_, kBytesPerTask, [&](int64_t chunk) {
      int64_t* counts = cursors_.get() + chunk * kCursorStride;
      std::fill_n(counts, buckets_, 0);
      const int64_t end = chunk_start(chunk + 1);
      for (int64_t i = chunk_start(chunk); i < end; ++i) ++counts[keys[i] >> shift];
    });
    int64_t starts[kCursorStride + 1] = {};
    for (int64_t bucket = 0, start = 0; bucket < buckets_; starts[++bucket] = start) {
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        start += std::exchange(cursors_[chunk * kCursorStride + bucket], start);
      }
    }
    const Scratch<Entry> entries(count_);
    parallel_each(call_, chunks_, kBytesPerTask, [&](int64_t chunk) {
      int64_t* cursors = cursors_.get() + chunk * kCursorStride;
      const int64_t end = chunk_start(chunk + 1);
      for (int64_t i = chunk_start(chunk); i < end; ++i) {
        Entry* entry = entries.get() + cursors[keys[i] >> shift]++;
        __builtin_prefetch(entry + 16, 1);
        *entry = {keys[i], static_cast<Index>(i)};
      }
    });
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
      const auto digit = [&](Index key) { return (key >> (pass * bits)) & ((1 << bits) - 1); };
      Index cursors[1 << kDigitBits];
      std::fill_n(cursors, 1 << bits, 0);
      for (int64_t i = 0; i < count; ++i) ++cursors[digit(entries[i].key)];
      std::exclusive_scan(cursors, cursors + (1 << bits), cursors, Index{0});
      for (int64_t i = 0; i < count; ++i) spare[cursors[digit(entries[i].key)]++] = entries[i];
    }
    return entries;
  }

  const OarlockCall& call_;
  const Ids& ids_;
  const int64_t count_;
  const int shift_;
  const int64_t buckets_;
  const int64_t chunks_;
  Scratch<Index> keys_;
  Scratch<int64_t> cursors_;
  bool in_order_ = false;
};

}  // namespace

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
  const Ids list{data_of(ids->view), ids->view.dtype, Nest<1>({&ids->view}),
                 ids->extent,        ids->wrap != 0,  ids->skip != 0};
  const auto sort = [&]<class Index>(Index) {
    Sorter<Index> sorter(call, list);
    sorter.sort_dense(reinterpret_cast<Index*>(data_of(out->offsets)),
                      reinterpret_cast<Index*>(data_of(out->order)));
    *in_order = static_cast<int32_t>(sorter.in_order());
  };
  out->offsets.dtype == OARLOCK_INT64 ? sort(int64_t{}) : sort(int32_t{});
}

}  // namespace oarlock::cpu
