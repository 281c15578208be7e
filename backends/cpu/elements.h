#pragma once

#include "cpu/rows.h"

// Gathers and scatters of single elements, where a separate pass over the index would cost as much
// as the work. They handle the common case only: each stops before the first few positions that are
// not all in [0, extent), and returns how many it has done.
namespace oarlock::cpu {

/// Past this, a table is not in the nearer caches.
inline constexpr int64_t kFarBytes = int64_t{1} << 20;

/// A dense index, and the table that it addresses.
struct ElementRun {
  const char* index;
  DType index_type;
  int64_t count;
  int64_t extent;
  char* table;
  DType table_type;
  /// In bytes.
  int64_t stride;
};

/// Into dense `out`. Element i is read `i * drift` bytes further on.
int64_t gather_elements(const ElementRun& run, char* out, int64_t drift);

/// For rows too short for `gather_elements`. `run` is the first; the others lie at steps of the row
/// strides. Returns whether it has done them all.
bool gather_short_rows(const ElementRun& run, int64_t rows, const Rows& out, const Rows& table,
                       int64_t index_stride);

/// Applies dense `values` to the places in [first, first + places), and leaves the others to other
/// threads. `reduce` is ASSIGN, SUM, PROD, MAX or MIN. Does nothing for a rare mix of types.
int64_t scatter_elements(const ElementRun& run, OarlockReduce reduce, const char* values,
                         DType value_type, int64_t first, int64_t places);

/// Adds 1 to the uint32 at each position.
int64_t count_elements(const ElementRun& run);

}  // namespace oarlock::cpu
