#pragma once

#include "cuda/elements.h"

// Our own matrix products, for runs whose offsets are on the device and for whatever cuBLASLt does
// not take. A block makes one square tile of the result, from slices staged in shared memory.
namespace oarlock::cuda {

/// Element (i, j) of run g's matrix. An operand that the runs share has no `run_stride`.
struct Stack : Operand {
  Stack(const OarlockView& view, int run_axis, int i_axis, int j_axis)
      : Operand(view),
        run_stride(run_axis < 0 ? 0 : byte_stride(view, run_axis)),
        i_stride(i_axis < 0 ? 0 : byte_stride(view, i_axis)),
        j_stride(byte_stride(view, j_axis)),
        is_denser_along_j(std::abs(j_stride) <= std::abs(i_stride)) {}

  OARLOCK_DEVICE int64_t at(int64_t g, int64_t i, int64_t j) const {
    return g * run_stride + i * i_stride + j * j_stride;
  }

  int64_t run_stride;
  int64_t i_stride;
  int64_t j_stride;
  bool is_denser_along_j;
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
};

template <int kSide>
struct Tiling : MatrixProduct {
  explicit Tiling(const MatrixProduct& product)
      : MatrixProduct(product),
        row_tiles(ceil_div(rows, kSide)),
        column_tiles(ceil_div(columns, kSide)) {}

  int64_t blocks() const {
    const int64_t down = row_tiles.value();
    return column_tiles.value() * (offsets.data == nullptr ? down
                                   : cuts_depth            ? down * runs
                                                           : down + runs + 1);
  }

  /// When rows are cut, run g starts at tile offsets[g] / kSide + g, which leaves it enough tiles.
  OARLOCK_DEVICE Tile own_tile() const {
    const Quotient block = column_tiles.split(int64_t{blockIdx.x});
    const int64_t number = block.whole;
    const Span across{block.rest * kSide, columns};
    if (offsets.data == nullptr) return {0, {number * kSide, rows}, across, {0, depth}};
    if (cuts_depth) {
      const Quotient tile = row_tiles.split(number);
      const Span terms{entry(offsets, tile.whole), entry(offsets, tile.whole + 1)};
      return {tile.whole, {tile.rest * kSide, rows}, across, terms};
    }
    const auto first_tile = [&](int64_t g) { return entry(offsets, g) / kSide + g; };
    const int64_t run = first_where(runs, [&](int64_t g) { return first_tile(g + 1) > number; });
    const int64_t first_row = entry(offsets, run) + (number - first_tile(run)) * kSide;
    if (run == runs) return {-1, {first_row, rows}, across, {0, 0}};
    return {run, {first_row, entry(offsets, run + 1)}, across, {0, depth}};
  }

  /// Brings each `kSlice` terms of both operands into shared memory, and calls `multiply` on them.
  /// Every thread of the block must come here. A round fetches one slice and multiplies the last.
  template <int kSlice, class XStage, class YStage, class Multiply>
  OARLOCK_DEVICE void for_each_slice(const Tile& tile, typename XStage::Slice& x_slice,
                                     typename YStage::Slice& y_slice,
                                     const Multiply& multiply) const {
    XStage x_stage{};
    YStage y_stage{};
    for (Span left = tile.terms;; left.begin += kSlice) {
      if (left.length() > 0) {
        x_stage.fetch(x, tile.run, tile.rows, left);
        y_stage.fetch(y, tile.run, tile.columns, left);
      }
      if (left.begin > tile.terms.begin) multiply();
      if (left.length() <= 0) break;
      __syncthreads();
      x_stage.put(x, x_slice);
      y_stage.put(y, y_slice);
      __syncthreads();
    }
  }

  /// Finishes the V sums that start at (i, j) of the tile, as far as they lie in the result.
  template <class T, int V>
  OARLOCK_DEVICE void write(const Tile& tile, int i, int j, Pack<T, V> sums) const {
    const int64_t row = tile.rows.begin + i;
    const int64_t column = tile.columns.begin + j;
    if (row >= tile.rows.end || column >= columns) return;
    T added[V][1] = {};
    const bool has_input = input.data != nullptr && tile.run >= 0;
    if (has_input) {
      int64_t at[V];
#pragma unroll
      for (int v = 0; v < V; ++v) at[v] = input.at(tile.run, row, lesser(column + v, columns - 1));
      load(added, input, at);
    }
#pragma unroll
    for (int v = 0; v < V; ++v) {
      sums.lanes[v] *= static_cast<T>(alpha);
      if (has_input) sums.lanes[v] += static_cast<T>(beta) * added[v][0];
    }
    const int64_t at = out.at(tile.run, row, column);
    if (column + V <= columns && out.j_stride == out.size && is_aligned(out.data + at)) {
      return store(out, at, sums.lanes);
    }
#pragma unroll
    for (int v = 0; v < V; ++v) {
      const T single[] = {sums.lanes[v]};
      if (column + v < columns) store(out, at + v * out.j_stride, single);
    }
  }

  OARLOCK_DEVICE static bool is_aligned(const char* address) {
    return reinterpret_cast<uintptr_t>(address) % kPackBytes == 0;
  }

  Divisor row_tiles;
  Divisor column_tiles;
};

/// For float16 and bfloat16.
void multiply_on_tensor_cores(const Queue& queue, const MatrixProduct& product);

}  // namespace oarlock::cuda
