// Running sums within groups. If the ids are in no order and a table of every group's sum is small
// enough, the rows are taken as they lie. Otherwise they are taken group by group, with one sum
// that restarts.
//
// Either way the sequence is cut into chunks, at points that depend on the shapes alone. A first
// pass finds what each chunk hands on to the next, so that the second can scan them all at once.
#include <optional>

#include "cpu/index/sort.h"
#include "cpu/primitives.h"
#include "cpu/reduce/grouped.h"
#include "cpu/reduce/rescale.h"
#include "cpu/runtime/threads.h"
#include "cpu/simd/statistics.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kTileElements = 2048;
constexpr int64_t kMaxPanel = 256;
constexpr int64_t kMaxTasks = 64;
constexpr int64_t kMinChunkElements = int64_t{32} << 10;
/// In elements. A miss in the table costs less than sorting a narrow row, but more than sorting a
/// wide one.
constexpr int64_t kMaxNarrowTable = int64_t{4} << 20;
constexpr int64_t kMaxWideTable = int64_t{64} << 10;
constexpr int64_t kNarrowWidth = 8;

/// Step i of the scan takes slot i, or in reverse slot `length - 1 - i`. With a table, a slot is a
/// position.
class SegmentScan {
 public:
  SegmentScan(const OarlockCall& call, const OarlockSegmentScan& args) : call_(call), args_(args) {
    if (uses_table_ || offsets_) return;
    sorted_.emplace(call, Ids::of(args.ids), groups_ > 4 * length_);
    groups_ = sorted_->groups;
    offsets_ = sorted_->offsets;
    order_ = sorted_->order;
  }

  void run(double scale) const {
    const int64_t units = args_.out.shape[0] * panels_;
    const int64_t sum_count = (uses_table_ ? groups_ + 1 : 1) * panel_;
    const int64_t chunks = std::clamp<int64_t>(
        length_ * panel_ / (kMinChunkElements + 8 * sum_count), 1, ceil_div(kMaxTasks, units));
    const auto start = [&](int64_t chunk) { return length_ * chunk / chunks; };
    const int64_t chunk_bytes = 16 * length_ * panel_ / chunks;
    // Entry (unit, c) is what chunk c hands on.
    const Scratch<int64_t> carries(units * (chunks - 1) * sum_count);
    const auto carry = [&](int64_t unit, int64_t chunk) {
      return reinterpret_cast<char*>(carries.get() + (unit * (chunks - 1) + chunk) * sum_count);
    };
    parallel_each(call_, units * (chunks - 1), chunk_bytes, [&](int64_t task) {
      const int64_t unit = task % units;
      const int64_t chunk = task / units;
      std::memset(carry(unit, chunk), 0, 8 * sum_count);
      const int64_t end = start(chunk + 1);
      scan(unit, std::max(start(chunk), last_restart(end)), end, carry(unit, chunk), scale, false);
    });
    for (int64_t chunk = 1; chunk < chunks - 1; ++chunk) {
      if (last_restart(start(chunk + 1)) >= start(chunk)) continue;
      for (int64_t unit = 0; unit < units; ++unit) {
        simd::map(OARLOCK_ADD, dtype_, carry(unit, chunk), carry(unit, chunk - 1),
                  carry(unit, chunk), nullptr, sum_count);
      }
    }
    parallel_each(call_, units * chunks, chunk_bytes + 256, [&](int64_t task) {
      const int64_t unit = task % units;
      const int64_t chunk = task / units;
      const ScratchBytes zeros(chunk == 0 ? 8 * sum_count : 0);
      if (chunk == 0) std::memset(zeros.get(), 0, 8 * sum_count);
      scan(unit, start(chunk), start(chunk + 1), chunk == 0 ? zeros.get() : carry(unit, chunk - 1),
           scale, true);
    });
  }

 private:
  /// The first group whose offset is at least `slot`, or `groups_ + 1`.
  int64_t first_group_from(int64_t slot) const {
    return first_where(groups_ + 1, [&](int64_t g) { return offsets_[g] >= slot; });
  }

  /// The step, up to and including `step`, at which the sum last restarted. A table never does.
  int64_t last_restart(int64_t step) const {
    if (uses_table_) return -1;
    if (!reverse_) return offsets_[first_group_from(step + 1) - 1];
    const int64_t group = first_group_from(length_ - step);
    return group > groups_ ? 0 : length_ - offsets_[group];
  }

  /// Fills the keys of a tile that starts at the slot `first`, and zeroes its skipped rows.
  void find_keys(int64_t* keys, const Rows& tile, int64_t first, int64_t count) const {
    if (uses_table_) {
      read_ids(keys, args_.ids, first, count);
      for (int64_t i = 0; args_.ids.skip != 0 && i < count; ++i) {
        if (keys[i] >= 0) continue;
        keys[i] = groups_;
        std::memset(tile.row(i), 0, tile.row_stride);
      }
      return;
    }
    std::fill_n(keys, count, -1);
    const int64_t origin = first + (reverse_ ? 1 : 0);
    for (int64_t g = first_group_from(origin); g <= groups_ && offsets_[g] < origin + count; ++g) {
      keys[offsets_[g] - origin] = 0;
    }
    const int64_t present = std::clamp<int64_t>(offsets_[groups_] - first, 0, count);
    std::memset(tile.row(present), 0, (count - present) * tile.row_stride);
  }

  /// Takes the steps in [begin, end) of a unit, which is one panel of columns in one outer slice.
  void scan(int64_t unit, int64_t begin, int64_t end, char* sums, double scale, bool writes) const {
    const int64_t column = unit % panels_ * panel_;
    const int64_t width = std::min(panel_, width_ - column);
    const bool is_indexed = order_ && !uses_table_;
    alignas(64) double buffer[kTileElements];
    alignas(64) char gathered[8 * kTileElements];
    int64_t keys[kTileElements];
    int64_t list[kTileElements];
    const Rows tile = Rows::dense(buffer, dtype_, width);
    const Stores stores = is_indexed ? Stores::cached : stores_for(args_.out);
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min(kTileElements / width, end - begin);
      const int64_t first = reverse_ ? length_ - begin - count : begin;
      const auto rows_of = [&](const OarlockView& view) {
        const Rows rows = Rows::of(view, unit / panels_).from(0, column);
        if (!is_indexed) return rows.from(first, 0);
        simd::row_offsets(list, order_, first, count, rows.row_stride);
        return rows.indexed(list);
      };
      Rows values = rows_of(args_.values);
      if (is_indexed && values.dtype != dtype_) {
        // A conversion would prefetch what follows each row, and a plain gather the rows to come.
        values = Rows::dense(as_dense(values, values.dtype, count, width, gathered), values.dtype,
                             width);
      }
      copy_rows(tile, values, count, width);
      const Rows out = rows_of(args_.out);
      for (int64_t i = 0; writes && is_indexed && width >= 16 && i < count; ++i) {
        prefetch_lines(out.row(i), width * size_of(out.dtype));
      }
      rescale(buffer, count * width, scale);
      find_keys(keys, tile, first, count);
      simd::scan_rows({dtype_, tile.data, count, width, reverse_, sums, uses_table_, keys});
      if (!writes) continue;
      merge_rescaled(buffer, out, count, width, scale);
      copy_rows(out, tile, count, width, stores);
    }
  }

  const OarlockCall& call_;
  const OarlockSegmentScan& args_;
  const DType dtype_ = widest_of_kind(args_.out.dtype);
  const bool reverse_ = args_.reverse != 0;
  const int64_t length_ = args_.out.shape[1];
  const int64_t width_ = args_.out.shape[2];
  const int64_t panels_ = ceil_div(width_, kMaxPanel);
  const int64_t panel_ = std::min(width_, kMaxPanel);
  int64_t groups_ = args_.ids.extent;
  const bool uses_table_ =
      groups_ <= 4 * length_ &&
      groups_ * panel_ <= (width_ <= kNarrowWidth ? kMaxNarrowTable : kMaxWideTable) &&
      !seem_sorted(args_.ids, args_.groups);
  IndexVector offsets_{args_.groups.offsets};
  IndexVector order_{args_.groups.order};
  std::optional<SortedIds> sorted_;
};

}  // namespace

void segment_cumsum(const OarlockCall& call, const OarlockSegmentScan* args) {
  const SegmentScan scan(call, *args);
  run_with_rescaling(args->values.dtype, is_float(args->out.dtype) ? FE_OVERFLOW : 0,
                     [&](double scale) { scan.run(scale); });
}

}  // namespace oarlock::cpu
