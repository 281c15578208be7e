#pragma once

#include "cuda/elements.h"
#include "cuda/pieces.h"

// Our own matrix products, for runs whose offsets are on the device and for whatever cuBLASLt does
// not take. A block makes one square tile of the result. This file says which one.
namespace oarlock::cuda {

/// Element (i, j) of run g's matrix. An operand that the runs share has no `run_stride`.
struct Stack : Operand {
  Stack() = default;
  Stack(const OarlockView& view, int run_axis, int i_axis, int j_axis)
      : Operand(view),
        run_stride(run_axis < 0 ? 0 : byte_stride(view, run_axis)),
        i_stride(i_axis < 0 ? 0 : byte_stride(view, i_axis)),
        j_stride(byte_stride(view, j_axis)) {}

  OARLOCK_DEVICE int64_t at(int64_t g, int64_t i, int64_t j) const {
    return g * run_stride + i * i_stride + j * j_stride;
  }
  bool is_denser_along_j() const { return std::abs(j_stride) <= std::abs(i_stride); }
  /// Whether every line along that axis is dense, and starts at a multiple of 16 bytes.
  bool has_aligned_lines(bool along_j) const {
    const uint64_t bits =
        reinterpret_cast<uint64_t>(data) | run_stride | (along_j ? i_stride : j_stride);
    return (along_j ? j_stride : i_stride) == size && bits % kPackBytes == 0;
  }

  int64_t run_stride = 0;
  int64_t i_stride = 0;
  int64_t j_stride = 0;
};

/// out[i, j] = beta * input[i, j] + alpha * the sum of x[i, k] * y[j, k].
struct MatrixProduct {
  Stack out;
  Stack input;
  Stack x;
  Stack y;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  double alpha = 1;
  double beta = 1;
  /// If present, they cut the rows into runs, or with `cuts_depth`, the terms of the sums.
  Operand offsets{};
  int64_t runs = 1;
  bool cuts_depth = false;
};

/// A block's work. Its spans may go on past the tile.
struct Tile {
  /// -1 for the rows past the last offset, which have no terms.
  int64_t run;
  Span rows;
  Span columns;
  Span terms;
  /// For a piece of a long run's terms, its marker; else -1.
  int64_t marker = -1;
};

struct Tiling : MatrixProduct {
  Tiling(const MatrixProduct& product, int side);

  int64_t blocks() const {
    const int64_t down = row_tiles.value();
    return column_tiles.value() * (offsets.data == nullptr ? down
                                   : cuts_depth            ? down * (markers + runs)
                                                           : down + runs + 1);
  }

  OARLOCK_DEVICE Span span_of(int64_t run) const {
    return {entry(offsets, run), entry(offsets, run + 1)};
  }

  /// It has no rows if the block has no work.
  template <int kSide>
  OARLOCK_DEVICE Tile own_tile() const {
    const Quotient block = column_tiles.split(int64_t{blockIdx.x});
    const int64_t number = block.whole;
    const Span across{block.rest * kSide, columns};
    if (offsets.data == nullptr) return {0, {number * kSide, rows}, across, {0, depth}};
    if (cuts_depth) {
      const Quotient tile = row_tiles.split(number);
      return tile_of_terms(tile.whole, {tile.rest * kSide, rows}, across);
    }
    // Run g starts at tile offsets[g] / kSide + g, which leaves it enough tiles.
    const auto first_tile = [&](int64_t g) { return entry(offsets, g) / kSide + g; };
    const int64_t run = first_where(runs, [&](int64_t g) { return first_tile(g + 1) > number; });
    const int64_t first_row = entry(offsets, run) + (number - first_tile(run)) * kSide;
    if (run == runs) return {-1, {first_row, rows}, across, {0, 0}};
    return {run, {first_row, entry(offsets, run + 1)}, across, {0, depth}};
  }

  /// The markers come first among the items, and then the runs.
  OARLOCK_DEVICE Tile tile_of_terms(int64_t item, Span down, Span across) const {
    if (item >= markers) {
      const Span terms = span_of(item - markers);
      return {item - markers, cutting.cuts(terms) ? Span{} : down, across, terms};
    }
    const int64_t run = group_of_slot(offsets, runs, item << cutting.shift);
    const Span terms = run < 0 ? Span{} : cutting.piece(span_of(run), item);
    return {run, terms.length() > 0 ? down : Span{}, across, terms, item};
  }

  int side;
  Divisor row_tiles;
  Divisor column_tiles;
  /// With `cuts_depth`, a few long runs would leave most of the device idle, so they are cut.
  Cutting cutting{0};
  int64_t markers = 0;
  /// The pieces' sums, as [marker, row, column] in the type that is computed in.
  Stack partials;
};

/// For float32 and float64, with a side of 64 or, for float32, of 128.
void multiply_patches(const Queue& queue, const Tiling& job);
/// For float16 and bfloat16, with a side of 128.
void multiply_on_tensor_cores(const Queue& queue, const Tiling& job);

}  // namespace oarlock::cuda
