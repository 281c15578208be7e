#pragma once

#include "cpu/reduce/schedule.h"
#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {

/// Does parts of a job on one thread. A short group is one run of terms, reduced in registers. A
/// long one is cut into runs, whose results are joined in the wide type, float64 or int64.
///
/// Runs of rows have a SIMD lane for each column. Where there is one column and its terms are
/// adjacent, a run is a span, and is reduced across the lanes.
class Reducer {
 public:
  /// For parts of at most `panel` columns.
  Reducer(const ReduceJob& job, int64_t panel);

  /// Selects `width` columns from `column` on, in one slice.
  void select(int64_t slice, int64_t column, int64_t width);

  /// Writes the groups in [begin, end), except those with more than `longest` terms.
  void reduce_groups(int64_t begin, int64_t end, int64_t longest);

  /// The size of a piece's state, for each column.
  static constexpr int64_t kStateBytes = 16;
  /// Reduces a piece of a long group into `state`.
  void reduce_piece(const Piece& piece, char* state);
  /// Joins the states of all of a group's pieces, in order, and writes the group.
  void join_pieces(std::span<const Piece> pieces, char* states, int64_t state_stride);

 private:
  static constexpr int64_t kStreams = 8;

  /// A row of wide accumulators that hold the identity, in `kStateBytes` for each column.
  Accumulators empty_state(char* bytes) const;
  /// The accumulators that `empty_state` once made in `bytes`.
  Accumulators state_at(char* bytes) const;
  /// Joins the slots in [begin, end) of `group` into a row of wide accumulators.
  void reduce_range(int64_t group, int64_t begin, int64_t end, const Accumulators& total);
  /// Writes the `states.count` groups from `group` on, whose sizes are given by `bounds`.
  void write(int64_t group, const Accumulators& states, const int64_t* bounds);
  simd::ReduceKernel find_kernel(simd::Reduce kind, DType source) const;
  /// Reduces the runs that `bounds_` gives, straight into `values` if that is not null.
  Accumulators reduce_runs(int64_t first_slot, int64_t runs, char* values = nullptr,
                           bool interleaved = false);
  /// Each returns how many groups from `begin` on it has dealt with.
  int64_t reduce_short_groups(int64_t begin, int64_t end);
  int64_t reduce_merged_groups(int64_t begin, int64_t end);
  int64_t reduce_long_groups(int64_t begin, int64_t end, int64_t longest);
  /// Joins the slots between `bounds` into `totals`, for groups from `group` on that are spans.
  void reduce_long_spans(int64_t group, const int64_t* bounds, const Accumulators& totals);
  /// The prefetch distance in bytes: to the same row of the next run, panel or group.
  int64_t distance_ahead(int64_t row_bytes, bool has_panels) const;
  void run_kernels(simd::Runs block, const Accumulators& states) const;
  Accumulators widen(const Accumulators& runs, DType dtype, char* bytes) const;
  void join_runs(const Accumulators& total, const Accumulators& runs, int64_t first_index);
  void clear(const Accumulators& states) const;
  int64_t reduce_merged_range(int64_t group, int64_t begin, int64_t end, const Accumulators& total);

  const ReduceJob& job_;
  const DType accumulator_;
  const int64_t group_size_;
  const int64_t member_stride_;
  /// Whether slot s lies at s * member_stride_.
  const bool evenly_spaced_;
  /// Whether the runs are spans.
  const bool spans_;
  /// Whether the spans are short, many and of one length, and so are taken several at a time.
  const bool uniform_;
  /// Whether the terms are first copied into dense rows of the accumulator's type.
  bool packs_ = false;
  simd::ReduceKernel kernel_;
  simd::ReduceKernel aux_kernel_ = nullptr;
  /// The most terms in a run, and the most terms and runs in one call of the kernel.
  int64_t run_limit_;
  int64_t slot_limit_;
  int64_t row_limit_;
  /// Prefetch distances, in slots for indexed rows and in bytes for evenly spaced ones.
  int64_t lookahead_ = 0;
  int64_t ahead_ = 0;
  /// Whether each run of a long group takes its rows from `kStreams` distant parts of it, since
  /// memory serves several streams faster than one.
  bool interleaves_ = false;
  bool straddles_ = true;
  /// If over 1, this many adjacent narrow rows are read as one wide row, to fill the vectors.
  int64_t merged_rows_ = 1;

  Rows out_;
  Rows base_;
  Rows source_;
  int64_t column_ = 0;
  int64_t width_ = 0;

  Scratch<int64_t> offsets_;
  Scratch<int64_t> bounds_;
  Scratch<int64_t> states_;
  Scratch<int64_t> heads_;
};

/// The widest part of a row that a `Reducer` takes at once.
int64_t panel_width(const ReduceJob& job);

}  // namespace oarlock::cpu
