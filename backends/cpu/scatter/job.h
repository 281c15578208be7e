#pragma once

#include <optional>

#include "cpu/index/elements.h"
#include "cpu/reduce/reduction.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {

enum ScatterOperand { kOut, kBase, kUpdates, kIndex };

/// A scatter as three kinds of loop: `positions` run through the index, `row` is the innermost of
/// the others, and the rest are independent `slices`. Scattering updates [2, 100, 8] on axis 1 of
/// an output [2, 10, 8] has 2 slices, `count` = 100 positions, a row of 8 and `extent` = 10
/// destinations.
struct ScatterJob {
  explicit ScatterJob(const OarlockScatter& args);

  Reduction reduction;
  LoopNest<4> slices;
  LoopNest<4> positions;
  Axis<4> row{1, {}};
  /// For `out` and `base`, the row stride is the step along the indexed axis.
  Rows out;
  Rows base;
  Rows updates;
  Rows index;
  int64_t count;
  int64_t extent;
  /// An upper bound on the number of updates to one destination.
  int64_t max_group_size;
  /// Whether there is one index, known to be in range and sorted.
  bool in_order = false;
  bool wrap;
  bool skip;
  IndexVector group_offsets;
  IndexVector group_order;

  /// Whether all of a row goes to one destination. If not, each column has its own index.
  bool shares_index() const { return row.stride[kIndex] == 0; }
  /// Whether all columns and all slices have the same index.
  bool has_one_index() const {
    return shares_index() && std::ranges::all_of(slices, [](const Axis<4>& slice) {
             return slice.stride[kIndex] == 0;
           });
  }
  /// Whether the output's column stride is longer than its stride along the indexed axis.
  bool is_column_major() const { return std::abs(out.column_stride) > std::abs(out.row_stride); }
  /// Entry i of a one-dimensional index, unchecked and not wrapped.
  int64_t position(int64_t i) const {
    return index.dtype == OARLOCK_INT64 ? load<int64_t>(index.row(i)) : load<int32_t>(index.row(i));
  }
  /// Whether most of the output gets no update.
  bool is_sparse() const { return extent / 4 > count; }

  /// The positions in [begin, end) of a part, if its index and updates are dense along them or
  /// along the row. `table` stands for `out`.
  std::optional<ElementGrid> elements(int64_t begin, int64_t end, const Rows& table) const;

  /// `columns` of the row from `column` on, in one slice.
  ScatterJob part(int64_t slice, int64_t column, int64_t columns) const;
  /// Replaces the updates of a job with a one-dimensional index.
  void take_updates(const Rows& values);
  /// A small job with the same output and reduction, but its own checked index and updates.
  ScatterJob with_index(int64_t destinations, int64_t length, const Rows& keys,
                        const Rows& values) const;
  /// Whether the output, the base and the updates can each be read as one dimension.
  bool can_flatten() const;
  /// Where each column has its own index, the same job with every element as a row of width 1. The
  /// caller must then replace the index.
  ScatterJob flattened() const;
  /// Copies the base to the output, and returns the job that remains.
  ScatterJob in_place(const OarlockCall& call) const;
};

/// Consecutive updates of a part, in an order that keeps the order within each column.
struct UpdateBlock {
  static constexpr int64_t kMaxKeys = 1024;
  static constexpr int64_t kMaxElements = 4096;

  /// Where each update goes, or `simd::kAbsent`.
  int64_t* keys;
  int64_t count;
  int64_t width;
  bool all_present;
  /// The updates in memory: `rows` by `columns`, which in row-major order is `count` by `width`.
  Rows source;
  int64_t rows;
  int64_t columns;

  /// Drops the updates whose keys are outside [low, high], and returns the others as dense rows of
  /// `dtype`. `buffer` has room for `2 * kMaxElements` of them.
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
  int64_t keys_[UpdateBlock::kMaxKeys];
};

/// Chooses a strategy and runs it: one of those below, or a sort into CSR form.
void choose_and_scatter(const OarlockCall& call, ScatterJob& job);
/// Returns false, having done nothing, unless the job is many small scatters.
bool scatter_in_batches(const OarlockCall& call, const ScatterJob& job);
/// Returns false, having done nothing, unless many narrow updates go to an output well beyond L2.
bool scatter_in_buckets(const OarlockCall& call, const ScatterJob& job);
/// Applies the updates to the output one by one, in order.
void scatter_directly(const OarlockCall& call, const ScatterJob& job);
/// Sets `in_order` if it is worth finding out, and then lowers `max_group_size` if it can.
void find_order(const OarlockCall& call, ScatterJob& job);
/// Lowers `max_group_size` if a histogram shows that float32 is accurate enough for every sum.
void find_short_groups(const OarlockCall& call, ScatterJob& job);
/// Whether `scatter_directly` is as accurate as the contract asks.
bool is_accurate_directly(const ScatterJob& job);
/// Accumulates the updates in private tables of a wide type, and then joins those.
void scatter_through_tables(const OarlockCall& call, const ScatterJob& job);

}  // namespace oarlock::cpu
