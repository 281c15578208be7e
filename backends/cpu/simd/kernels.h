#pragma once

#include "cpu/layout/rows.h"

// The inner loops, each compiled once for every instruction set and chosen at run time. All work
// on one thread, on a block that the caller has sized for the cache.
namespace oarlock::cpu::simd {

// move.cpp and stream.cpp

/// Copies `bytes` of each row, in order, prefetching listed rows.
void move_rows(const Rows& to, const Rows& from, int64_t count, int64_t bytes);
/// As `move_rows`, but around the cache.
void stream_rows(const Rows& to, const Rows& from, int64_t count, int64_t bytes);
/// Copies around the cache, and meanwhile prefetches `reach` bytes on or back from `coming`.
void stream_bytes(char* to, const char* from, int64_t bytes, const char* coming, int64_t reach);
/// Repeats the first element of each row of `from` along the dense row of `to`.
void spread_rows(const Rows& to, const Rows& from, int64_t count, int64_t width);
/// Copies element by element, along each row in turn.
void move_grid(const Rows& to, const Rows& from, int64_t count, int64_t width);
/// Copies a block with dense columns into one with dense rows.
void transpose(const Rows& to, const Rows& from, int64_t count, int64_t width);

// convert.cpp

void convert(char* to, DType to_type, const char* from, DType from_type, int64_t count);

// map.cpp

/// On dense blocks of `dtype`; conditions and the results of comparisons are bool. `out` may be an
/// operand.
void map(OarlockMap op, DType dtype, char* out, const char* a, const char* b, const char* c,
         int64_t count);

/// out = exp(x - shift) * scale, on dense blocks of float32 or float64.
void scaled_exp(DType dtype, char* out, const char* x, const char* shift, const char* scale,
                int64_t count);

// decode.cpp

/// Marks a position that is out of range.
inline constexpr int64_t kAbsent = INT64_MIN;

struct Decoding {
  int64_t extent;
  bool wrap;
  int64_t axis_stride;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

/// Checks a block of positions, and writes position * axis_stride + row * row_stride + column *
/// column_stride for each, or `kAbsent`. Returns whether all are in range.
bool decode(int64_t* offsets, const Rows& index, int64_t count, int64_t width,
            const Decoding& decoding);
/// Tuples of positions, which lie end to end.
struct Tuples {
  const char* data;
  DType dtype;
  int components;
  const int64_t* extents;
  const int64_t* multipliers;
  int64_t origin;
};

/// Writes origin + the sum of position * multiplier for each, as int32. Returns false unless there
/// are one to three components, all in [0, extent).
bool flatten(char* keys, const Tuples& tuples, int64_t count);
/// offsets[i] = rows[first + i] * stride, unchecked. An absent `rows` stands for 0, 1, 2 and so on.
void scale(int64_t* offsets, IndexVector rows, int64_t first, int64_t count, int64_t stride);

// accumulate.cpp

/// Combines each row of dense `values`, in order, into the dense row of `table` at
/// keys[i] * key_stride. `op` is ADD, MUL, MAXIMUM or MINIMUM.
void accumulate(OarlockMap op, DType dtype, char* table, const int64_t* keys, int64_t key_stride,
                const char* values, int64_t count, int64_t width, bool prefetch);

// fold_rows.cpp and fold_spans.cpp

/// `weighted_sum` has one weight for each term, `head_sum` several, and `masked_sum` a row of bits.
enum class Fold { sum, weighted_sum, head_sum, masked_sum, prod, max, min, first_match, sum_exp };

/// Runs of terms. Each gives one row of `out`; an empty one gives the identity.
struct Runs {
  const char* data;
  /// Where each term's row lies, with `lookahead` more to prefetch. For spans: where each run lies.
  const int64_t* offsets;
  /// Run r has the terms from bounds[r] up to bounds[r + 1].
  const int64_t* bounds;
  int64_t count;
  int64_t width;
  int64_t lookahead;
  /// Whether a row may touch one more cache line than its size needs.
  bool straddles;
  const char* weights;
  /// Laid out as `out`: the value that `first_match` looks for, or that `sum_exp` subtracts.
  const char* reference;
  char* out;
  /// If not null, and the terms are floats, term e lies at members[e] * member_stride instead.
  const int32_t* members = nullptr;
  int64_t member_stride = 0;
  /// The bytes of `weights` that each term has, for `head_sum` and `masked_sum`.
  int64_t weight_stride = 0;
  /// For each column, its weight's number, as an integer of the accumulator's size.
  const char* heads = nullptr;
  int64_t first_bit = 0;
  /// If not 0, the terms that will be read soon lie this many bytes past those being read.
  int64_t ahead = 0;
};

using FoldKernel = void (*)(const Runs&);

/// For runs of adjacent single terms.
struct SpanKernels {
  FoldKernel ragged = nullptr;
  /// For short spans that all have `width` terms, and lie `member_stride` apart. Unless they have
  /// at least 16, they must lie end to end.
  FoldKernel even = nullptr;
};

/// The most terms in a run of rows, and in a span, that keep a float32 sum within the contract.
inline constexpr int64_t kMaxRun = 128;
inline constexpr int64_t kMaxSpan = 2048;

/// Each column on its own, term by term, so the bits do not depend on the vector length. Null if
/// `source` must first be converted to `accumulator`.
FoldKernel find_row_fold(Fold fold, DType source, DType accumulator);
SpanKernels find_span_folds(Fold fold, DType source, DType accumulator);

// join.cpp

/// The two parts of a row of float64 or int64 states.
struct Pairs {
  char* values;
  char* extras;
};

/// A state is its largest term and the sum of exp(term - largest).
void join_exponentials(const Pairs& total, const Pairs& next, int64_t width);
/// A state is its winner and that one's place, which for `next` is place * scale + shift.
void join_winners(bool larger, DType dtype, const Pairs& total, const Pairs& next, int64_t width,
                  int64_t scale, int64_t shift);

// dot.cpp

/// Adds the dot product of row i of `x` and of `y` to sums[i]. Rows are dense, floats of
/// one type, and at most `kMaxSpan` long.
void dot_rows(double* sums, const Rows& x, const Rows& y, int64_t count, int64_t width);

/// Cuts the rows into `heads` of `depth` columns, at most `kMaxRun`, and writes the dot product of
/// each, in the computing type. Unless `depth` is 1, it may write up to 32 bytes more.
void dot_heads(char* out, const Rows& x, const Rows& y, int64_t count, int64_t heads,
               int64_t depth);

// marks.cpp

/// Sets a bit for each term that is NaN or equals its extreme. Rows are dense floats of one type.
/// Each row's bits start a byte, and up to 8 bytes more may be written.
void mark_same(char* bits, const Rows& terms, const Rows& extremes, int64_t count, int64_t width);

// gemm.cpp

/// c = alpha * (a @ b) + beta * addend, in float32 or float64. `b`, `c` and `addend` have dense
/// rows; `addend` may be absent or `c` itself.
struct GemmBlock {
  int64_t m, n, k;
  Rows a, b, c, addend;
  double alpha, beta;
  /// Whether `b` is the output of `pack_panels`; if not, `n` is a multiple of the panel width.
  bool packed;
  /// Whether each element of `a` and `b` is two bfloat16s that are neighbours in depth.
  bool paired = false;
};

/// Panels of `b` are at most this many bytes wide.
inline constexpr int64_t kMaxPanelBytes = 128;
void pack_panels(char* panels, DType dtype, const Rows& b, int64_t k, int64_t n);
/// Whether this target and processor multiply pairs of bfloat16s in one instruction.
bool multiplies_pairs();
/// As `pack_panels`, from `k` rows of bfloat16 into half as many of pairs.
void pack_pairs(char* panels, const Rows& b, int64_t k, int64_t n);
void gemm_block(const GemmBlock& block);

}  // namespace oarlock::cpu::simd
