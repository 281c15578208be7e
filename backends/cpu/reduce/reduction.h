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
  /// Whether, with `include_self`, the accumulators were initialised from the base.
  bool base_is_joined = false;

  bool is_arg() const { return kind == OARLOCK_ARGMAX || kind == OARLOCK_ARGMIN; }
  /// Whether each accumulator has an auxiliary part: the winner's index, or a sum of exponentials.
  bool has_aux() const { return is_arg() || kind == OARLOCK_LOGSUMEXP; }
  /// Whether an untouched accumulator gives the right value for an empty group.
  bool ignores_counts() const { return kind == OARLOCK_SUM && base_is_zero && !in_place; }
  bool adds_zero() const { return base_is_zero && operation() == OARLOCK_ADD; }

  /// The operation that joins two accumulators, apart from their auxiliary parts.
  OarlockMap operation() const;
  simd::Reduce simd_kind() const;
  OarlockElement identity(DType dtype) const;
  /// The type that accumulates one run of terms.
  DType accumulator(DType source, DType out) const;
  /// The wide type, in which the results of runs are joined.
  DType joined(DType accumulator) const {
    return kind == OARLOCK_MAX || kind == OARLOCK_MIN ? accumulator : widest_of_kind(accumulator);
  }
};

/// Dense accumulators, a row for each of `count` groups.
struct Accumulators {
  char* values;
  char* aux;
  DType dtype;
  int64_t count;
  int64_t width;

  int64_t row_bytes() const { return width * size_of(dtype); }
  Accumulators row(int64_t i) const {
    return {values + i * row_bytes(), aux + i * row_bytes(), dtype, 1, width};
  }
};

/// Joins one row of wide accumulators into another. A winner's index in `next` becomes index *
/// scale + shift.
void join(const Reduction& reduction, const Accumulators& total, const Accumulators& next,
          int64_t scale, int64_t shift);

/// Where finished groups go.
struct Destination {
  Rows out;
  Rows base;
  /// The number of terms in each group; if null, each has `common_count`. Only a mean needs exact
  /// counts. The others ask only whether they are 0.
  const int64_t* counts = nullptr;
  int64_t common_count = 1;
  /// For argmax and argmin: each group's first slot, from which a winner's index counts, and the
  /// position in each slot.
  const int64_t* first_slots = nullptr;
  IndexVector positions{};
};

/// Turns accumulators into results and stores them. It overwrites `states` on the way.
void finish(const Reduction& reduction, const Accumulators& states, const Destination& destination);

}  // namespace oarlock::cpu
