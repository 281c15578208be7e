#pragma once

#include "cpu/layout/rows.h"

// Gathers and scatters of single elements, where a separate pass over the index would cost as much
// as the work.
namespace oarlock::cpu {

/// `rows` by `count` elements. The one at (r, i) in `values` belongs to the place at (r, i) in
/// `table`, moved by `stride` bytes times the position at (r, i) in `index`.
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

/// The positions that are one thread's to update.
struct Share {
  int64_t first;
  int64_t places;
  /// Whether they are worth prefetching.
  bool is_far;
};

/// `reduce` is ASSIGN, SUM, PROD, MAX or MIN. Returns false, having done nothing, for a rare mix of
/// types.
bool scatter_elements(const ElementGrid& grid, OarlockReduce reduce, const Share& share);

/// Adds 1 to the uint32 at each place.
void count_elements(const ElementGrid& grid);

}  // namespace oarlock::cpu
