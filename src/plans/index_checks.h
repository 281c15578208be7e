#pragma once

#include "dispatch/checks.h"
#include "plans/out_of_range.h"

// Checking the values of an index, and saying which one is bad.
namespace oarlock::ops {

/// `index` as a type that back ends read.
inline Tensor readable_index(const Launch& launch, const Tensor& index) {
  return is_arithmetic(index.dtype()) ? index : launch.copied(index, DType::int32);
}

/// The narrowest index type for values up to `largest`.
constexpr DType index_type_for(int64_t largest) {
  return largest < INT32_MAX ? DType::int32 : DType::int64;
}

/// The values that an index may hold.
struct IndexRange {
  const char* argument;
  /// One extent, or with `tuples`, one for each entry along the index's last axis.
  Dims extents;
  bool tuples = false;
  /// Whether a negative position counts from the end.
  bool wrap = false;
  OutOfRange mode = OutOfRange::raise;
  /// For the message: the argument that gives the extent, or else the first axis of `x` that does.
  const char* bound = nullptr;
  int first_axis = 0;
};

/// Throws the `IndexError` that names the first position out of range.
[[noreturn]] void refuse_index(const Launch& launch, const Tensor& index, const IndexRange& range);

/// Checks `index`. If `keys` is defined, it gets origin + sum(position * multiplier) for each
/// position or tuple, or -1 for those skipped. Where checks are queued, it may return before the
/// outcome is known, and a bad position gives -1 too.
void resolve(const Launch& launch, const Tensor& keys, const Tensor& index, const IndexRange& range,
             const Dims& multipliers = {1}, int64_t origin = 0);

inline void check_index(const Launch& launch, const Tensor& index, const IndexRange& range) {
  if (range.mode != OutOfRange::skip) resolve(launch, Tensor(), index, range);
}

/// A number of groups or nodes.
int64_t checked_size(const char* name, const char* argument, int64_t size);
/// `size` if it is given, and otherwise one more than the largest id.
int64_t group_count(const Launch& launch, const Tensor& ids, std::optional<int64_t> size);

}  // namespace oarlock::ops
