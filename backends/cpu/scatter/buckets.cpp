// Updates to an output much larger than L2 would each miss the cache, and threads could not share
// them. So they are first radix-partitioned, stably, into buckets of destinations that fit in L2.
// Each bucket is then a small scatter of its own.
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
constexpr int64_t kMaxBuckets = 128;
constexpr int64_t kMinUpdates = int64_t{64} << 10;
constexpr int64_t kMaxRowBytes = 32;
/// Where each column has its own index, strips of columns do better while they fit in the cache.
constexpr int64_t kMaxStripRows = 8192;

/// Whether the job could be applied directly if no destination gets very many updates.
bool may_apply_directly(ScatterJob job) {
  job.max_group_size = 1;
  return is_accurate_directly(job);
}

/// The updates of one slice, in chunks that are each sorted by bucket.
class Buckets {
 public:
  explicit Buckets(const ScatterJob& slice)
      : slice_(slice),
        flat_(slice.flattened()),
        columns_(flat_.count / slice.count),
        chunk_length_(std::max<int64_t>(1, kChunkUpdates / columns_) * columns_),
        chunks_(ceil_div(flat_.count, chunk_length_)),
        row_bytes_(flat_.row.extent * size_of(slice.updates.dtype)),
        shift_(shift_for(flat_)),
        buckets_(((flat_.extent - 1) >> shift_) + 1),
        starts_(chunks_ * (buckets_ + 1)),
        keys_(flat_.count),
        values_(flat_.count, row_bytes_) {}

  void run(const OarlockCall& call) const {
    parallel_each(call, chunks_, kBytesPerTask, [&](int64_t chunk) { partition(chunk); });
    parallel_each(call, buckets_, kBytesPerTask, [&](int64_t bucket) { apply(call, bucket); });
  }

 private:
  static int shift_for(const ScatterJob& flat) {
    const int64_t row_bytes = flat.row.extent * size_of(compute_type(flat.out.dtype));
    const int64_t destinations =
        std::max(kBucketBytes / row_bytes, 2 * flat.extent / kMaxBuckets + 2);
    return static_cast<int>(std::bit_width(static_cast<uint64_t>(destinations))) - 1;
  }

  void partition(int64_t chunk) const {
    const int64_t first = chunk * chunk_length_;
    const int64_t count = std::min(chunk_length_, flat_.count - first);
    const Rows index = slice_.index.from(first / columns_, 0);
    const Rows updates = flat_.updates.from(first, 0);
    const Scratch<int64_t> destinations(count);
    const bool all_present =
        columns_ == 1 ? simd::decode(destinations.get(), index.transposed(), 1, count,
                                     {slice_.extent, slice_.wrap, 1})
                      : simd::decode(destinations.get(), index, count / columns_, columns_,
                                     {slice_.extent, slice_.wrap, columns_, 0, 1});
    if (!all_present && !slice_.skip) throw BadIndex();
    // Skipped updates go to one more bucket.
    if (!all_present)
      std::replace(destinations.get(), destinations.get() + count, simd::kAbsent,
                   buckets_ << shift_);

    const auto destination_of = [list = destinations.get()](int64_t i) { return list[i]; };
    const int shift = shift_;
    int32_t cursors[kMaxBuckets + 1] = {};
    for_each_read_ahead(0, count, destination_of, [&](int64_t i, int64_t destination) {
      if (i % kReadAhead == 0) prefetch_l2(updates.data + i * updates.row_stride);
      ++cursors[destination >> shift];
    });
    std::exclusive_scan(cursors, cursors + buckets_ + 1, cursors, 0);
    std::copy_n(cursors, buckets_ + 1, starts_.get() + chunk * (buckets_ + 1));

    const Scratch<uint16_t> order(count);
    for_each_read_ahead(
        0, count, destination_of,
        [&](int64_t destination) { return cursors[destination >> shift]++; },
        [list = order.get()](int64_t i, int32_t slot) { list[slot] = static_cast<uint16_t>(i); });
    const Scratch<int64_t> offsets(count);
    for_each_read_ahead(
        0, count, [list = order.get()](int64_t slot) { return list[slot]; },
        [destination_of, mask = (int64_t{1} << shift) - 1, keys = keys_.get() + first,
         list = offsets.get(), stride = updates.row_stride](int64_t slot, int64_t i) {
          keys[slot] = static_cast<int32_t>(destination_of(i) & mask);
          list[slot] = i * stride;
        });
    copy_rows(Rows::dense(values_.get() + first * row_bytes_, updates.dtype, flat_.row.extent),
              updates.indexed(offsets.get()), count, flat_.row.extent);
  }

  /// The start and the length of a chunk's part of a bucket.
  std::pair<int64_t, int64_t> range_of(int64_t chunk, int64_t bucket) const {
    const int32_t* start = starts_.get() + chunk * (buckets_ + 1) + bucket;
    return {chunk * chunk_length_ + start[0], start[1] - start[0]};
  }

  void apply(const OarlockCall& call, int64_t bucket) const {
    int64_t count = 0;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) count += range_of(chunk, bucket).second;
    const Scratch<int32_t> keys(count);
    const ScratchBytes values(count, row_bytes_);
    for (int64_t chunk = 0, done = 0; chunk < chunks_; ++chunk) {
      const auto [coming, next_length] = range_of(std::min(chunk + 2, chunks_ - 1), bucket);
      prefetch_lines(reinterpret_cast<char*>(keys_.get() + coming),
                     std::min(4 * next_length, kStreamAhead));
      prefetch_lines(values_.get() + coming * row_bytes_,
                     std::min(row_bytes_ * next_length, kStreamAhead));
      const auto [first, length] = range_of(chunk, bucket);
      std::copy_n(keys_.get() + first, length, keys.get() + done);
      std::copy_n(values_.get() + first * row_bytes_, length * row_bytes_,
                  values.get() + done * row_bytes_);
      done += length;
    }
    const int64_t low = bucket << shift_;
    ScatterJob part =
        flat_.with_index(std::min(int64_t{1} << shift_, flat_.extent - low), count,
                         Rows::dense(keys.get(), OARLOCK_INT32, 1),
                         Rows::dense(values.get(), flat_.updates.dtype, flat_.row.extent));
    part.out = part.out.from(low, 0);
    part.base = part.base.from(low, 0);
    count > 0 ? choose_and_scatter(call, part) : (void)part.in_place(call);
  }

  const ScatterJob& slice_;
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
  if (whole.count * whole.row.extent < kMinUpdates || whole.in_order ||
      whole.positions.rank() > 1 || (whole.reduction.in_place && whole.is_sparse())) {
    return false;
  }
  ScatterJob job = whole;
  if (job.is_column_major()) job.slices.push(std::exchange(job.row, {1, {}}));
  const int64_t width = job.row.extent;
  const int64_t size = size_of(job.out.dtype);
  const int64_t table_bytes = job.extent * width * std::max<int64_t>(4, size);
  const bool assigns = job.reduction.kind == OARLOCK_ASSIGN;
  // Rows that can be applied directly are quicker to prefetch than to move twice, and threads can
  // split them by destination.
  const bool rows_pay = job.count >= kMinUpdates && table_bytes > 4 * kL2Bytes &&
                        width * size <= kMaxRowBytes &&
                        (width * job.slices.count() == 1 || !(assigns || may_apply_directly(job)));
  const bool elements_pay = !assigns && job.extent > kMaxStripRows && table_bytes > 2 * kL2Bytes &&
                            width <= kChunkUpdates && job.can_flatten();
  if (!(job.shares_index() ? rows_pay : elements_pay) || table_bytes > kMaxBuckets << 30)
    return false;
  for (int64_t slice = 0; slice < job.slices.count(); ++slice)
    Buckets(job.part(slice, 0, width)).run(call);
  return true;
}

}  // namespace oarlock::cpu
