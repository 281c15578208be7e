#pragma once

#include <optional>

#include "cpu/index/elements.h"
#include "cpu/reduce/reduction.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {

enum ScatterOperand { kOut, kBase, kUpdates, kIndex };

/// A scatter as three kinds of loop: `positions` run through the index, `row` is the best loop to
/// do at once, and `lanes` are independent repeats.
struct ScatterJob {
  explicit ScatterJob(const OarlockScatter& args);

  Reduction reduction;
  LoopNest<4> lanes;
  LoopNest<4> positions;
  Axis<4> row{1, {}};
  /// For `out` and `base`, the row stride is the step along the indexed axis.
  Rows out;
  Rows base;
  Rows updates;
  Rows index;
  int64_t count;
  int64_t extent;
  /// No place gets more updates than this.
  int64_t most_per_place;
  /// Whether there is one index, known to be in range and never to fall.
  bool in_order = false;
  bool wrap;
  bool skip;
  IndexVector group_offsets;
  IndexVector group_order;

  /// Whether all of a row goes to one place, or each column has its own index.
  bool shares_index() const { return row.stride[kIndex] == 0; }
  bool has_one_index() const {
    return shares_index() &&
           std::ranges::all_of(lanes, [](const Axis<4>& lane) { return lane.stride[kIndex] == 0; });
  }
  /// Whether the columns of the output lie further apart than its places.
  bool has_outer_row() const { return std::abs(out.column_stride) > std::abs(out.row_stride); }
  /// As it is given, for positions on one axis.
  int64_t position(int64_t i) const {
    return index.dtype == OARLOCK_INT64 ? load<int64_t>(index.row(i)) : load<int32_t>(index.row(i));
  }
  /// Whether most of the output is not reached.
  bool is_sparse() const { return extent / 4 > count; }

  /// The positions in [begin, end) of a part, if its index and updates are dense along them or
  /// along the row. `table` stands for `out`.
  std::optional<ElementGrid> elements(int64_t begin, int64_t end, const Rows& table) const;

  /// `columns` of the row from `column` on, in one lane.
  ScatterJob part(int64_t lane, int64_t column, int64_t columns) const;
  /// For positions on one axis, reads the updates from `values`.
  void take_updates(const Rows& values);
  /// The same part, but small enough for the cache, with a checked index and updates of its own.
  ScatterJob restated(int64_t places, int64_t length, const Rows& keys, const Rows& values) const;
  /// Whether the rows of the tables and of the updates lie end to end.
  bool can_flatten() const;
  /// Where each column has its own index, every element becomes a place or an update of its own.
  /// The index is left to be restated.
  ScatterJob flattened() const;
  /// The same job, once the base has been copied to the output.
  ScatterJob in_place(const OarlockCall& call) const;
};

/// Consecutive updates of a part, in an order that keeps the order within each column.
struct UpdateBlock {
  static constexpr int64_t kMostKeys = 1024;
  static constexpr int64_t kMostElements = 4096;

  /// Where each update goes, or `simd::kAbsent`.
  int64_t* keys;
  int64_t count;
  int64_t width;
  bool all_present;
  /// The updates as they lie: `rows` by `columns`, which in row-major order is `count` by `width`.
  Rows source;
  int64_t rows;
  int64_t columns;

  /// Drops the updates whose keys are outside [low, high], and returns the others as dense rows of
  /// `dtype`. `buffer` has room for `2 * kMostElements` of them.
  const char* values(DType dtype, int64_t low, int64_t high, char* buffer);
  const char* values(DType dtype, char* buffer) {
    return values(dtype, simd::kAbsent + 1, INT64_MAX, buffer);
  }
};

/// Reads the positions in [begin, end) of a part, block by block. A key is position * `key_stride`;
/// with `by_element`, each column gets its own, plus column * `column_stride`.
class UpdateReader {
 public:
  UpdateReader(const ScatterJob& part, int64_t begin, int64_t end, bool by_element,
               int64_t key_stride, int64_t column_stride);

  /// Returns null at the end.
  UpdateBlock* next();

 private:
  const ScatterJob& part_;
  int64_t position_;
  const int64_t end_;
  const bool by_element_;
  const int64_t key_stride_;
  const int64_t column_stride_;
  UpdateBlock block_;
  int64_t keys_[UpdateBlock::kMostKeys];
};

/// Chooses among the ways below, or sorts by destination.
void scatter_one_way(const OarlockCall& call, ScatterJob& job);
/// Returns false, having done nothing, unless the job is many small scatters.
bool scatter_in_batches(const OarlockCall& call, const ScatterJob& job);
/// Returns false, having done nothing, unless many narrow updates go to a table beyond the cache.
bool scatter_in_buckets(const OarlockCall& call, const ScatterJob& job);
/// Applies the updates to the output one by one, in order.
void scatter_directly(const OarlockCall& call, const ScatterJob& job);
/// Sets `in_order` if it is worth finding out, and then lowers `most_per_place`.
void find_order(const OarlockCall& call, ScatterJob& job);
/// Lowers `most_per_place` if float32 is seen to be wide enough for every sum.
void find_short_groups(const OarlockCall& call, ScatterJob& job);
/// Whether `scatter_directly` is as accurate as the contract asks.
bool is_accurate_directly(const ScatterJob& job);
/// Streams the updates into tables of wide accumulators.
void scatter_through_tables(const OarlockCall& call, const ScatterJob& job);

}  // namespace oarlock::cpu
