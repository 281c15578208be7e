#pragma once

#include "cpu/layout/rows.h"

// The weights and masks of a graph's edges, fetched a block of slots at a time.
namespace oarlock::cpu {

/// Kernels may read this far past the last row of weights or of a mask that they are given.
inline constexpr int64_t kOverreadBytes = 64;

/// A row for each edge.
struct EdgeRows {
  Rows rows;
  /// The edge in each slot; if absent, the slot's own number.
  IndexVector order;

  explicit operator bool() const { return rows.data != nullptr; }
  /// The rows of `count` slots, from `column` on. The result may be indexed by `offsets`.
  Rows of_slots(int64_t first, int64_t count, int64_t column, int64_t* offsets) const;
};

/// Some columns of some slots.
struct Panel {
  int64_t first_slot;
  int64_t count;
  int64_t column;
  int64_t width;
};

/// One weight of an edge serves `depth` adjacent columns, as for an attention head: with 8 columns
/// and a depth of 4, an edge has 2 weights.
struct Weights : EdgeRows {
  static constexpr int64_t kWholeRow = INT64_MAX;

  int64_t depth = kWholeRow;
  OarlockMap combine = OARLOCK_MUL;

  int64_t heads_in(const Panel& panel) const {
    return (panel.column + panel.width - 1) / depth - panel.column / depth + 1;
  }
  /// The heads of a panel as dense rows of `dtype`, in `buffer` unless they can be read in place.
  Rows pack(const Panel& panel, DType dtype, char* buffer) const;
  /// Combines the weights into a panel of dense `values`.
  void apply(const Panel& panel, const Rows& values) const;
};

/// A bit for each edge and column.
struct Mask : EdgeRows {
  static int64_t bytes_in(const Panel& panel) { return (panel.column % 8 + panel.width + 7) / 8; }
  /// The bytes that hold a panel's bits, as dense rows in `buffer`.
  Rows pack(const Panel& panel, char* buffer) const;
  /// Copies a panel of dense `values`, with 0 where the bit is clear.
  void apply(const Panel& panel, const Rows& values, char* out) const;
};

}  // namespace oarlock::cpu
