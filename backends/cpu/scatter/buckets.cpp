// Updates to a table far beyond the cache would each miss it, and threads could not share them. So
// they are first dealt out, in order, to buckets of places that fit the cache. Each bucket is then
// a small scatter of its own.
#include <bit>
#include <numeric>
#include <utility>

#include "cpu/index/read_ahead.h"
#include "cpu/primitives.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/scatter/job.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kChunkUpdates = 16384;
constexpr int64_t kBucketBytes = int64_t{256} << 10;
constexpr int64_t kMostBuckets = 128;
constexpr int64_t kFewestUpdates = int64_t{64} << 10;
constexpr int64_t kLongestRowBytes = 32;
/// Where each column has its own index, strips of columns serve as long as they fit the cache.
constexpr int64_t kTallestStrip = 8192;

/// As it will be unless some place gets very many updates.
bool may_apply_directly(ScatterJob job) {
  job.most_per_place = 1;
  return is_accurate_directly(job);
}

/// The updates of one lane, in chunks that are each sorted by bucket.
class Buckets {
 public:
  explicit Buckets(const ScatterJob& lane)
      : lane_(lane),
        flat_(lane.flattened()),
        columns_(flat_.count / lane.count),
        chunk_length_(std::max<int64_t>(1, kChunkUpdates / columns_) * columns_),
        chunks_(ceil_div(flat_.count, chunk_length_)),
        row_bytes_(flat_.row.extent * size_of(lane.updates.dtype)),
        shift_(shift_for(flat_)),
        buckets_(((flat_.extent - 1) >> shift_) + 1),
        starts_(chunks_ * (buckets_ + 1)),
        keys_(flat_.count),
        values_(flat_.count, row_bytes_) {}

  void run(const OarlockCall& call) const {
    parallel_each(call, chunks_, kBytesPerTask, [&](int64_t chunk) { deal(chunk); });
    parallel_each(call, buckets_, kBytesPerTask, [&](int64_t bucket) { apply(call, bucket); });
  }

 private:
  static int shift_for(const ScatterJob& flat) {
    const int64_t place_bytes = flat.row.extent * size_of(compute_type(flat.out.dtype));
    const int64_t places = std::max(kBucketBytes / place_bytes, 2 * flat.extent / kMostBuckets + 2);
    return static_cast<int>(std::bit_width(static_cast<uint64_t>(places))) - 1;
  }

  void deal(int64_t chunk) const {
    const int64_t first = chunk * chunk_length_;
    const int64_t count = std::min(chunk_length_, flat_.count - first);
    const Rows index = lane_.index.from(first / columns_, 0);
    const Rows updates = flat_.updates.from(first, 0);
    const Scratch<int64_t> places(count);
    const bool all_present = columns_ == 1
                                 ? simd::decode(places.get(), index.transposed(), 1, count,
                                                {lane_.extent, lane_.wrap, 1})
                                 : simd::decode(places.get(), index, count / columns_, columns_,
                                                {lane_.extent, lane_.wrap, columns_, 0, 1});
    if (!all_present && !lane_.skip) throw BadIndex();
    // Those that are skipped go to one more bucket.
    if (!all_present)
      std::replace(places.get(), places.get() + count, simd::kAbsent, buckets_ << shift_);

    const auto place_of = [list = places.get()](int64_t i) { return list[i]; };
    const int shift = shift_;
    int32_t cursors[kMostBuckets + 1] = {};
    for_each_read_ahead(0, count, place_of, [&](int64_t i, int64_t place) {
      if (i % kReadAhead == 0) prefetch_far(updates.data + i * updates.row_stride);
      ++cursors[place >> shift];
    });
    std::exclusive_scan(cursors, cursors + buckets_ + 1, cursors, 0);
    std::copy_n(cursors, buckets_ + 1, starts_.get() + chunk * (buckets_ + 1));

    const Scratch<uint16_t> order(count);
    for_each_read_ahead(
        0, count, place_of, [&](int64_t place) { return cursors[place >> shift]++; },
        [list = order.get()](int64_t i, int32_t slot) { list[slot] = static_cast<uint16_t>(i); });
    const Scratch<int64_t> offsets(count);
    for_each_read_ahead(
        0, count, [list = order.get()](int64_t slot) { return list[slot]; },
        [place_of, mask = (int64_t{1} << shift) - 1, keys = keys_.get() + first,
         list = offsets.get(), stride = updates.row_stride](int64_t slot, int64_t i) {
          keys[slot] = static_cast<int32_t>(place_of(i) & mask);
          list[slot] = i * stride;
        });
    copy_rows(Rows::dense(values_.get() + first * row_bytes_, updates.dtype, flat_.row.extent),
              updates.listed(offsets.get()), count, flat_.row.extent);
  }

  /// Where a chunk has its part of a bucket, and how many that is.
  std::pair<int64_t, int64_t> share_of(int64_t chunk, int64_t bucket) const {
    const int32_t* start = starts_.get() + chunk * (buckets_ + 1) + bucket;
    return {chunk * chunk_length_ + start[0], start[1] - start[0]};
  }

  void apply(const OarlockCall& call, int64_t bucket) const {
    int64_t count = 0;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) count += share_of(chunk, bucket).second;
    const Scratch<int32_t> keys(count);
    const ScratchBytes values(count, row_bytes_);
    for (int64_t chunk = 0, done = 0; chunk < chunks_; ++chunk) {
      const auto [coming, soon] = share_of(std::min(chunk + 2, chunks_ - 1), bucket);
      prefetch_lines(reinterpret_cast<char*>(keys_.get() + coming),
                     std::min(4 * soon, kStreamAhead));
      prefetch_lines(values_.get() + coming * row_bytes_,
                     std::min(row_bytes_ * soon, kStreamAhead));
      const auto [first, length] = share_of(chunk, bucket);
      std::copy_n(keys_.get() + first, length, keys.get() + done);
      std::copy_n(values_.get() + first * row_bytes_, length * row_bytes_,
                  values.get() + done * row_bytes_);
      done += length;
    }
    const int64_t low = bucket << shift_;
    ScatterJob part =
        flat_.restated(std::min(int64_t{1} << shift_, flat_.extent - low), count,
                       Rows::dense(keys.get(), OARLOCK_INT32, 1),
                       Rows::dense(values.get(), flat_.updates.dtype, flat_.row.extent));
    part.out = part.out.from(low, 0);
    part.base = part.base.from(low, 0);
    count > 0 ? scatter_one_way(call, part) : (void)part.in_place(call);
  }

  const ScatterJob& lane_;
  const ScatterJob flat_;
  /// How many of the flat job's updates each position has.
  const int64_t columns_;
  const int64_t chunk_length_;
  const int64_t chunks_;
  const int64_t row_bytes_;
  const int shift_;
  const int64_t buckets_;
  Scratch<int32_t> starts_;
  Scratch<int32_t> keys_;
  ScratchBytes values_;
};

}  // namespace

bool scatter_in_buckets(const OarlockCall& call, const ScatterJob& whole) {
  if (whole.count * whole.row.extent < kFewestUpdates || whole.in_order ||
      whole.positions.rank() > 1 || (whole.reduction.in_place && whole.is_sparse())) {
    return false;
  }
  ScatterJob job = whole;
  if (job.has_outer_row()) job.lanes.push(std::exchange(job.row, {1, {}}));
  const int64_t width = job.row.extent;
  const int64_t size = size_of(job.out.dtype);
  const int64_t table_bytes = job.extent * width * std::max<int64_t>(4, size);
  const bool assigns = job.reduction.kind == OARLOCK_ASSIGN;
  // Rows that can be applied as they come are quicker to prefetch than to move twice, and threads
  // can share them out.
  const bool rows_pay = job.count >= kFewestUpdates && table_bytes > 4 * kFarBytes &&
                        width * size <= kLongestRowBytes &&
                        (width * job.lanes.count() == 1 || !(assigns || may_apply_directly(job)));
  const bool elements_pay = !assigns && job.extent > kTallestStrip && table_bytes > 2 * kFarBytes &&
                            width <= kChunkUpdates && job.can_flatten();
  if (!(job.shares_index() ? rows_pay : elements_pay) || table_bytes > kMostBuckets << 30)
    return false;
  for (int64_t lane = 0; lane < job.lanes.count(); ++lane)
    Buckets(job.part(lane, 0, width)).run(call);
  return true;
}

}  // namespace oarlock::cpu
