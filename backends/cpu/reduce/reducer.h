#pragma once

#include "cpu/reduce/schedule.h"
#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {

/// Does parts of a job on one thread. A short group is one run of terms, summed in registers; a
/// long one is cut into runs that are joined in the wide type.
class Folder {
 public:
  /// For parts of at most `panel` columns.
  Folder(const FoldJob& job, int64_t panel);

  /// Turns to `width` columns from `column` on, in one lane.
  void select(int64_t lane, int64_t column, int64_t width);

  /// Writes the groups in [begin, end), except those with more than `longest` terms.
  void fold_groups(int64_t begin, int64_t end, int64_t longest);

  /// The bytes of a state, for each column.
  static constexpr int64_t kStateBytes = 16;
  void fold_piece(const Piece& piece, char* state);
  void join_pieces(std::span<const Piece> pieces, char* states, int64_t state_stride);

 private:
  static constexpr int64_t kStreams = 8;

  /// A wide state with no terms, in `bytes`, which has room for two rows of 8-byte elements.
  States empty_state(char* bytes) const;
  /// The state that `empty_state` once made in `bytes`.
  States state_at(char* bytes) const;
  /// Joins the slots in [begin, end) of `group` into a wide state.
  void fold_range(int64_t group, int64_t begin, int64_t end, const States& total);
  /// Writes the `states.count` groups from `group` on, whose sizes are given by `bounds`.
  void write(int64_t group, const States& states, const int64_t* bounds);
  simd::FoldKernel find_kernel(simd::Fold fold, DType source) const;
  /// The runs are given by `bounds_`. Their first parts go to `values` if that is not null.
  States fold_runs(int64_t first_slot, int64_t runs, char* values = nullptr,
                   bool interleaved = false);
  /// Each returns how many groups from `begin` on it has dealt with.
  int64_t fold_short_groups(int64_t begin, int64_t end);
  int64_t fold_sided_groups(int64_t begin, int64_t end);
  int64_t fold_long_groups(int64_t begin, int64_t end, int64_t longest);
  /// Joins the slots between `bounds` into `totals`, for groups from `group` on that are spans.
  void fold_long_spans(int64_t group, const int64_t* bounds, const States& totals);
  /// From a row to one that is read soon after: in the next run, panel or group.
  int64_t distance_ahead(int64_t row_bytes, bool has_panels) const;
  void run_kernels(simd::Runs block, const States& states) const;
  States widen(const States& runs, DType dtype, char* bytes) const;
  void join_runs(const States& total, const States& runs, int64_t first_place);
  void clear(const States& states) const;
  int64_t fold_side_by_side(int64_t group, int64_t begin, int64_t end, const States& total);

  const FoldJob& job_;
  const DType accumulator_;
  const int64_t group_size_;
  const int64_t member_stride_;
  /// Whether slot s lies at s * member_stride_.
  const bool evenly_spaced_;
  /// Whether runs are summed across lanes, as spans.
  const bool spans_;
  /// Whether those are short, many and all alike, and so are taken several at a time.
  const bool even_;
  bool packs_ = false;
  simd::FoldKernel kernel_;
  simd::FoldKernel extra_kernel_ = nullptr;
  int64_t run_limit_;
  int64_t slot_limit_;
  int64_t row_limit_;
  int64_t lookahead_ = 0;
  int64_t ahead_ = 0;
  /// Whether a long range takes its runs across `kStreams` distant stretches of adjacent rows.
  bool interleaves_ = false;
  bool straddles_ = true;
  /// If over 1, groups of narrow rows that lie end to end take this many at a time as one wide row.
  int64_t sides_ = 1;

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

/// The widest part of a row that a `Folder` takes at once.
int64_t panel_width(const FoldJob& job);

}  // namespace oarlock::cpu
