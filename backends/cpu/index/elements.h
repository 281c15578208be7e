#pragma once

#include "cpu/layout/rows.h"

// Gathers and scatters of single elements, where a separate pass over the index would cost as much
// as the work.
namespace oarlock::cpu {

/// `rows` by `count` elements. values[r, i] is gathered from, or scattered to, the address of
/// table[r, i] plus index[r, i] * `stride` bytes.
struct ElementGrid {
  /// These two have dense rows.
  Rows index;
  Rows values;
  Rows table;
  int64_t rows;
  int64_t count;
  int64_t extent;
  int64_t stride;
  bool wrap = false;
  bool skip = false;
};

/// Gives up, and returns false, at a position outside [0, extent).
bool gather_elements(const ElementGrid& grid);

/// The positions [first, first + count) of the table, which one thread updates.
struct OwnedRange {
  int64_t first;
  int64_t count;
  bool prefetches;
};

/// `reduce` is ASSIGN, SUM, PROD, MAX or MIN. Returns false, having done nothing, for a rare mix of
/// types.
bool scatter_elements(const ElementGrid& grid, OarlockReduce reduce, const OwnedRange& owned);

/// Adds 1 to the uint32 at each destination.
void count_elements(const ElementGrid& grid);

}  // namespace oarlock::cpu
