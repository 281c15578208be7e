#pragma once

#include "cpu/layout/rows.h"
#include "cpu/simd/dispatch.h"

// The inner loops, each compiled once for every instruction set and chosen at run time. All work
// on one thread, on a block that the caller has sized for the cache.
namespace oarlock::cpu::simd {

// move.cpp and stream.cpp

/// Copies `bytes` of each row, in order, prefetching indexed rows.
OARLOCK_KERNEL(move_rows, void(const Rows& to, const Rows& from, int64_t count, int64_t bytes));
/// As `move_rows`, with non-temporal stores.
OARLOCK_KERNEL(stream_rows, void(const Rows& to, const Rows& from, int64_t count, int64_t bytes));
/// Copies with non-temporal stores, and meanwhile prefetches `reach` bytes from `coming`, backwards
/// if that is negative.
OARLOCK_KERNEL(stream_bytes,
               void(char* to, const char* from, int64_t bytes, const char* coming, int64_t reach));
/// Broadcasts the first element of each row of `from` along the dense row of `to`.
OARLOCK_KERNEL(spread_rows, void(const Rows& to, const Rows& from, int64_t count, int64_t width));
/// Copies element by element, along each row in turn.
OARLOCK_KERNEL(move_grid, void(const Rows& to, const Rows& from, int64_t count, int64_t width));
/// Copies a block with dense columns into one with dense rows.
OARLOCK_KERNEL(transpose, void(const Rows& to, const Rows& from, int64_t count, int64_t width));

// convert.cpp

OARLOCK_KERNEL(convert,
               void(char* to, DType to_type, const char* from, DType from_type, int64_t count));

// map.cpp

/// On dense blocks of `dtype`; conditions and the results of comparisons are bool. `out` may be an
/// operand.
OARLOCK_KERNEL(map, void(OarlockMap op, DType dtype, char* out, const char* a, const char* b,
                         const char* c, int64_t count));

/// out = exp(x - shift) * scale, on dense blocks of float32 or float64.
OARLOCK_KERNEL(scaled_exp, void(DType dtype, char* out, const char* x, const char* shift,
                                const char* scale, int64_t count));

// decode.cpp

/// The offset of a position that is out of range.
inline constexpr int64_t kAbsent = INT64_MIN;

struct Decoding {
  int64_t extent;
  bool wrap;
  int64_t axis_stride;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

/// Checks a block of positions, and writes position * axis_stride + row * row_stride + column *
/// column_stride for each, or `kAbsent`. Returns whether all are in range. With an extent of 5,
/// `wrap` and an axis stride of 16, [2, -1, 7] gives [32, 64, kAbsent].
OARLOCK_KERNEL(decode, bool(int64_t* offsets, const Rows& index, int64_t count, int64_t width,
                            const Decoding& decoding));
/// Contiguous tuples of positions.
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
OARLOCK_KERNEL(flatten, bool(char* keys, const Tuples& tuples, int64_t count));
/// offsets[i] = rows[first + i] * stride, for rows that are not negative. An absent `rows` stands
/// for 0, 1, 2 and so on.
OARLOCK_KERNEL(row_offsets, void(int64_t* offsets, IndexVector rows, int64_t first, int64_t count,
                                 int64_t stride));

// accumulate.cpp

/// Combines each row of dense `values`, in order, into the dense row of `table` at
/// keys[i] * key_stride. `op` is ADD, MUL, MAXIMUM or MINIMUM.
OARLOCK_KERNEL(accumulate, void(OarlockMap op, DType dtype, char* table, const int64_t* keys,
                                int64_t key_stride, const char* values, int64_t count,
                                int64_t width, bool prefetch));

// reduce_rows.cpp and reduce_spans.cpp

/// `weighted_sum` has one weight for each term, `head_sum` one for each head, and `masked_sum` a
/// bit for each column. `first_match` and `sum_exp` are the second passes of argmax and logsumexp.
enum class Reduce { sum, weighted_sum, head_sum, masked_sum, prod, max, min, first_match, sum_exp };

/// Runs of terms. Each gives one row of `out`; an empty one gives the identity.
struct Runs {
  const char* data;
  /// Each term's byte offset, with `lookahead` more to prefetch. For spans, each run's.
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

using ReduceKernel = void (*)(const Runs&);

/// For spans: runs of adjacent scalar terms, which are reduced across the SIMD lanes.
struct SpanKernels {
  ReduceKernel ragged = nullptr;
  /// For short spans that all have `width` terms, and lie `member_stride` apart. Unless they have
  /// at least 16, they must be contiguous.
  ReduceKernel uniform = nullptr;
};

/// The most terms in a run of rows, and in a span, that keep the error of a float32 sum within the
/// contract. A span can have more because at least 16 partial sums share its terms.
inline constexpr int64_t kMaxRun = 128;
inline constexpr int64_t kMaxSpan = 2048;

/// Reduces each column on its own, term by term, so the bits do not depend on the vector length.
/// Null if `source` must first be converted to `accumulator`.
OARLOCK_KERNEL(find_row_kernel, ReduceKernel(Reduce kind, DType source, DType accumulator));
OARLOCK_KERNEL(find_span_kernels, SpanKernels(Reduce kind, DType source, DType accumulator));

// join.cpp

/// The two parts of a row of float64 or int64 accumulators.
struct Pairs {
  char* values;
  char* aux;
};

/// For logsumexp, whose parts are the largest term and the sum of exp(term - largest).
OARLOCK_KERNEL(join_exponentials, void(const Pairs& total, const Pairs& next, int64_t width));
/// For argmax and argmin, whose parts are the winner and its index. The index of `next` is taken as
/// index * scale + shift.
OARLOCK_KERNEL(join_winners, void(bool larger, DType dtype, const Pairs& total, const Pairs& next,
                                  int64_t width, int64_t scale, int64_t shift));

// dot.cpp

/// Adds the dot product of row i of `x` and of `y` to sums[i]. Rows are dense, floats of
/// one type, and at most `kMaxSpan` long.
OARLOCK_KERNEL(dot_rows,
               void(double* sums, const Rows& x, const Rows& y, int64_t count, int64_t width));

/// Cuts the rows into `heads` of `depth` columns, at most `kMaxRun`, and writes the dot product of
/// each, in the computing type. Unless `depth` is 1, it may write up to 32 bytes more.
OARLOCK_KERNEL(dot_heads, void(char* out, const Rows& x, const Rows& y, int64_t count,
                               int64_t heads, int64_t depth));

// masks.cpp

/// Sets a bit for each term that is NaN or equals its extreme. Rows are dense floats of one type.
/// Each row's bits start a byte, and up to 8 bytes more may be written.
OARLOCK_KERNEL(mask_matches, void(char* bits, const Rows& terms, const Rows& extremes,
                                  int64_t count, int64_t width));

// gemm.cpp

/// c = alpha * (a @ b) + beta * addend, in float32 or float64. `b`, `c` and `addend` have dense
/// rows; `addend` may be absent or `c` itself.
struct GemmBlock {
  int64_t m, n, k;
  Rows a, b, c, addend;
  double alpha, beta;
  /// Whether `b` is the output of `pack_panels`; if not, `n` is a multiple of the panel width.
  bool packed;
  /// Whether each element of `a` and `b` is two bfloat16s that are adjacent along k.
  bool paired = false;
};

/// Panels of `b` are at most this many bytes wide.
inline constexpr int64_t kMaxPanelBytes = 128;
OARLOCK_KERNEL(pack_panels, void(char* panels, DType dtype, const Rows& b, int64_t k, int64_t n));
/// Whether this target and processor multiply pairs of bfloat16s in one instruction.
OARLOCK_KERNEL(multiplies_pairs, bool());
/// As `pack_panels`, from `k` rows of bfloat16 into half as many of pairs.
OARLOCK_KERNEL(pack_pairs, void(char* panels, const Rows& b, int64_t k, int64_t n));
OARLOCK_KERNEL(gemm_block, void(const GemmBlock& block));

}  // namespace oarlock::cpu::simd
