#pragma once

#include "cpu/simd/kernels.h"

namespace oarlock::cpu {

/// What is being reduced, and how its accumulators become output. Dense reductions, scatters and
/// aggregates all end here.
struct Reduction {
  OarlockReduce kind;
  /// Whether the base is one more term of every group that has any.
  bool include_self = false;
  /// Whether the output is the base, so that empty groups must not be written.
  bool in_place = false;
  bool base_is_zero = false;
  Stores stores = Stores::cached;
  /// Whether the output is float64 only so that a later stage can add to it.
  bool is_partial = false;
  /// Whether, with `include_self`, the accumulators have started as the base.
  bool base_is_joined = false;

  bool is_arg() const { return kind == OARLOCK_ARGMAX || kind == OARLOCK_ARGMIN; }
  /// Whether the state has a second part: the winner's place, or a sum of exponentials.
  bool has_extra() const { return is_arg() || kind == OARLOCK_LOGSUMEXP; }
  /// Whether an untouched accumulator already finishes to the right value for an empty group.
  bool ignores_counts() const { return kind == OARLOCK_SUM && base_is_zero && !in_place; }
  bool adds_zero() const { return base_is_zero && operation() == OARLOCK_ADD; }

  /// The operation that joins the first parts of two states.
  OarlockMap operation() const;
  simd::Fold fold() const;
  OarlockElement identity(DType dtype) const;
  /// The type for a short run of terms.
  DType accumulator(DType source, DType out) const;
  /// The type that joins runs.
  DType joined(DType accumulator) const {
    return kind == OARLOCK_MAX || kind == OARLOCK_MIN ? accumulator : widest_of_kind(accumulator);
  }
};

/// Dense accumulators, a row for each of `count` groups.
struct States {
  char* values;
  char* extras;
  DType dtype;
  int64_t count;
  int64_t width;

  int64_t row_bytes() const { return width * size_of(dtype); }
  States row(int64_t i) const {
    return {values + i * row_bytes(), extras + i * row_bytes(), dtype, 1, width};
  }
};

/// Joins a wide row into another. A winner's place in `next` becomes place * scale + shift.
void join(const Reduction& reduction, const States& total, const States& next, int64_t scale,
          int64_t shift);

/// Where finished groups go.
struct Destination {
  Rows out;
  Rows base;
  /// The number of terms in each group, or if that is null, in all. Unless it is a mean, any
  /// number will do where none is empty.
  const int64_t* counts = nullptr;
  int64_t common_count = 1;
  /// For argmax and argmin: each group's first slot, if places count from there, and the position
  /// in each slot.
  const int64_t* first_slots = nullptr;
  IndexVector positions{};
};

/// Overwrites `states` on the way.
void finish(const Reduction& reduction, const States& states, const Destination& destination);

}  // namespace oarlock::cpu
