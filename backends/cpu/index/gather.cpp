#include <atomic>

#include "cpu/index/elements.h"
#include "cpu/layout/tiles.h"
#include "cpu/primitives.h"
#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {
namespace {

enum Operand { kOut, kTable, kIndex };

constexpr int64_t kBlockPositions = 512;
/// With strided rows each column is a table of its own, and a larger block reuses it in the cache.
constexpr int64_t kStridedBlockPositions = 4096;
constexpr int64_t kBlockBytes = int64_t{128} << 10;
constexpr int64_t kStripBytes = int64_t{512} << 10;
constexpr int64_t kCachedColumnBytes = int64_t{192} << 10;

int64_t bytes_read(const OarlockGather& args) {
  const int64_t size = size_of(args.out.dtype);
  int64_t table_bytes = args.index.extent * size;
  for (int i = 0; i < args.out.rank; ++i)
    table_bytes *= args.table.strides[i] != 0 ? args.out.shape[i] : 1;
  return std::min(table_bytes, count_of(args.out) * size);
}

class Gatherer {
 public:
  explicit Gatherer(const OarlockGather& args)
      : args_(args), stores_(stores_for(args.out, bytes_read(args))) {}

  /// Gathers a tile of positions, each a row of `width` elements.
  void run(const Tiles<3>& tiles, const Tiles<3>::Tile& tile, const Axis<3>& width) const {
    const DType dtype = args_.out.dtype;
    const int64_t count = tile.rows * tile.columns;
    if (run_on_elements(tiles, tile, width)) return;
    int64_t offsets[kStridedBlockPositions];
    const simd::Decoding decoding{args_.index.extent, args_.index.wrap != 0,
                                  args_.axis_stride * size_of(dtype), tiles.rows().stride[kTable],
                                  tiles.columns().stride[kTable]};
    const bool all_present = simd::decode(
        offsets, tiles.rows_of(tile, kIndex, data_of(args_.index.view), args_.index.view.dtype),
        tile.rows, tile.columns, decoding);
    if (!all_present && args_.index.skip == 0) throw BadIndex();

    const Rows table{data_of(args_.table) + tile.offsets[kTable], dtype, 0, width.stride[kTable],
                     offsets};
    const Rows grid = tiles.rows_of(tile, kOut, data_of(args_.out), dtype);
    const bool even = grid.row_stride == grid.column_stride * tile.columns;
    const int64_t run = even ? count : tile.columns;
    for (int64_t first = 0; first < count; first += run) {
      const Rows out{grid.row(first / tile.columns), dtype, grid.column_stride, width.stride[kOut]};
      if (all_present) {
        copy_rows(out, table.from(first, 0), run, width.extent, stores_);
      } else {
        copy_present(out, table.from(first, 0), run, width.extent);
      }
    }
  }

 private:
  /// Returns false if the tile needs the general path.
  bool run_on_elements(const Tiles<3>& tiles, const Tiles<3>::Tile& tile,
                       const Axis<3>& width) const {
    // A row of 2, 4 or 8 bytes moves as one element.
    const int64_t size = size_of(args_.out.dtype);
    const int64_t bytes = width.extent * size;
    const bool is_dense =
        width.extent == 1 || (width.stride[kOut] == size && width.stride[kTable] == size);
    if (!is_dense || bytes > 8 || (bytes & (bytes - 1)) != 0) return false;
    const DType dtype = bytes == 8   ? OARLOCK_INT64
                        : bytes == 4 ? OARLOCK_INT32
                        : bytes == 2 ? OARLOCK_INT16
                                     : OARLOCK_INT8;
    const Rows out = tiles.rows_of(tile, kOut, data_of(args_.out), dtype);
    const Rows table = tiles.rows_of(tile, kTable, data_of(args_.table), dtype);
    const Rows index =
        tiles.rows_of(tile, kIndex, data_of(args_.index.view), args_.index.view.dtype);
    if (!out.has_dense_rows(tile.columns) || !index.has_dense_rows(tile.columns)) return false;
    const int64_t stride = args_.axis_stride * size;
    const auto gather_rows = [&](int64_t r, int64_t rows) {
      return gather_elements({index.from(r, 0), out.from(r, 0), table.from(r, 0), rows,
                              tile.columns, args_.index.extent, stride});
    };
    // If each row reads most of a short table of its own, prefetch the whole of the next table.
    const int64_t table_bytes = args_.index.extent * stride;
    if (tile.columns < 32 || table.row_stride < table_bytes || table.column_stride != 0 ||
        tiles.columns().extent * 64 < table_bytes) {
      return gather_rows(0, tile.rows);
    }
    const int64_t share = table_bytes * tile.columns / tiles.columns().extent;
    for (int64_t r = 0; r < tile.rows; ++r) {
      const char* coming =
          table.row(r + 1) + table_bytes * tile.first_column / tiles.columns().extent;
      prefetch_lines(coming, share);
      if (!gather_rows(r, 1)) return false;
    }
    return true;
  }

  /// Skipped positions read a row of zeros, so that each row of the output is written once, in
  /// order.
  void copy_present(const Rows& out, const Rows& table, int64_t count, int64_t width) const {
    constexpr int64_t kZeroElements = 2048;
    alignas(64) static const int64_t kZeros[kZeroElements] = {};
    const int64_t step = table.has_dense_rows(width) ? kZeroElements : 1;
    const Scratch<int64_t> offsets(count);
    for (int64_t column = 0; column < width; column += step) {
      const Rows part = table.from(0, column);
      const int64_t zeros =
          reinterpret_cast<intptr_t>(kZeros) - reinterpret_cast<intptr_t>(part.data);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t absent = -static_cast<int64_t>(table.offsets[i] == simd::kAbsent);
        offsets[i] = (zeros & absent) | (table.offsets[i] & ~absent);
      }
      copy_rows(out.from(0, column), part.indexed(offsets.get()), count,
                std::min(step, width - column), stores_);
    }
  }

  const OarlockGather& args_;
  Stores stores_;
};

/// Removes and returns the loop along a gathered row, over which the index is constant, if it is
/// the innermost or the next.
Axis<3> take_width(LoopNest<3>& nest) {
  const int inner = nest.rank() - 1;
  if (inner >= 0 && nest[inner].stride[kIndex] == 0) return nest.take(inner);
  const bool next_shares = inner >= 1 && nest[inner - 1].stride[kIndex] == 0;
  return nest.take(next_shares ? inner - 1 : -1);
}

void gather_rows(const OarlockCall& call, const OarlockGather* args, const LoopNest<3>& nest,
                 const Axis<3>& width) {
  const int64_t size = size_of(args->out.dtype);
  const bool strided = width.extent == 1 || width.stride[kTable] != size;
  const int64_t positions = strided ? kStridedBlockPositions : kBlockPositions;
  const int64_t most_columns =
      kBlockBytes / size / (strided ? std::min(positions, nest.count()) : 1);
  const int64_t panel = std::min(width.extent, most_columns);
  const Tiles tiles(nest, strided ? positions : std::min(positions, kBlockBytes / (panel * size)));

  const Gatherer gatherer(*args);
  const int64_t panels = ceil_div(width.extent, panel);
  const int64_t position_bytes = 2 * panel * size + 16;
  const auto run_panel = [&](int64_t p) {
    const Axis<3> part{std::min(panel, width.extent - p * panel), width.stride};
    tiles.run(call, position_bytes, [&](auto tile) {
      for (int k = 0; k < 3; ++k) tile.offsets[k] += p * panel * width.stride[k];
      gatherer.run(tiles, tile, part);
    });
  };
  // Threads take whole panels if there are enough, and otherwise share each one.
  const bool many = panels >= int64_t{4} * threads_for(call) || nest.count() <= positions;
  parallel_each(call, panels, many ? nest.count() * position_bytes : 0, run_panel);
}

/// Copies the table into dense rows first, a panel of columns at a time.
void gather_from_packed(const OarlockCall& call, const OarlockGather& args, const LoopNest<3>& nest,
                        const Axis<3>& width) {
  const DType dtype = args.out.dtype;
  const int64_t size = size_of(dtype);
  const int64_t panel =
      width.stride[kOut] == size ? width.extent : std::min(width.extent, 64 / size);
  const ScratchBytes packed(args.index.extent * panel * size);
  const Rows table{data_of(args.table), dtype, args.axis_stride * size, width.stride[kTable]};
  OarlockGather part = args;
  part.table.buffer = packed.get();
  part.table.offset = 0;
  for (int64_t column = 0; column < width.extent; column += panel) {
    const int64_t columns = std::min(panel, width.extent - column);
    copy_matrix(call, Rows::dense(packed.get(), dtype, columns), table.from(0, column),
                args.index.extent, columns);
    part.axis_stride = columns;
    part.out.offset = args.out.offset + column * width.stride[kOut];
    gather_rows(call, &part, nest, {columns, {width.stride[kOut], size, 0}});
  }
}

/// For take_along_axis down the rows of a large table, where each cache line that is read would
/// give one element. The table is packed a strip of columns at a time, to fit in the cache. Returns
/// false if that would not pay, or at a position out of range.
bool gather_in_strips(const OarlockCall& call, const OarlockGather& args, LoopNest<3> nest) {
  const DType dtype = args.out.dtype;
  const int64_t size = size_of(dtype);
  const int64_t extent = args.index.extent;
  const Axis<3> columns = nest.take_inner();
  const Axis<3> rows = nest.take_inner();
  const int64_t line = 64 / size;
  const int64_t strip = std::clamp<int64_t>(kStripBytes / 64 / extent, 1, 16) * line;
  const std::array dense = {size, size, size_of(args.index.view.dtype)};
  if (columns.stride != dense || rows.stride[kTable] != 0 || columns.extent < 4 * strip ||
      extent * columns.extent * size <= 4 * kL2Bytes || rows.extent * line < 2 * extent ||
      extent * 64 > (extent * columns.extent * size > 16 * kL2Bytes ? 4 * kL2Bytes : kStripBytes)) {
    return false;
  }
  const int64_t strips = ceil_div(columns.extent, strip);
  std::atomic<bool> in_range = true;
  parallel_each(call, nest.count() * strips, kBytesPerTask, [&](int64_t task) {
    const auto offsets = nest.at(task / strips);
    const int64_t first = task % strips * strip;
    const int64_t count = std::min(strip, columns.extent - first);
    const auto part = [&](Operand k, const OarlockView& view, int64_t row_stride) {
      return Rows{data_of(view) + offsets[k], view.dtype, row_stride, columns.stride[k]}.from(
          0, first);
    };
    if (!in_range) return;
    const ScratchBytes packed(extent * count * size);
    copy_rows(Rows::dense(packed.get(), dtype, count),
              part(kTable, args.table, args.axis_stride * size), extent, count);
    if (!gather_elements({part(kIndex, args.index.view, rows.stride[kIndex]),
                          part(kOut, args.out, rows.stride[kOut]),
                          {packed.get(), dtype, 0, size},
                          rows.extent,
                          count,
                          extent,
                          count * size})) {
      in_range = false;
    }
  });
  return in_range;
}

/// Whether the strided rows of one table are read often enough to be made dense first.
bool pays_to_pack(const OarlockGather& args, const LoopNest<3>& nest, const Axis<3>& width,
                  bool columns_are_tables) {
  const int64_t size = size_of(args.out.dtype);
  const int64_t extent = args.index.extent;
  const bool is_one_table =
      std::ranges::all_of(nest, [](const Axis<3>& axis) { return axis.stride[kTable] == 0; });
  if (!is_one_table || width.extent < 4 || std::abs(width.stride[kTable]) <= size ||
      nest.count() < std::max(extent / 2, kBlockPositions)) {
    return false;
  }
  // Columns that fit in L2 are read in place, rather than transposed there and back.
  const bool fit_l2 = extent * size <= kCachedColumnBytes;
  if (columns_are_tables)
    return nest.count() >= extent && (!fit_l2 || (size < 4 && width.extent >= 16));
  return width.stride[kOut] == size || size < 4 || !fit_l2;
}

}  // namespace

void gather(const OarlockCall& call, const OarlockGather* args) {
  const int64_t size = size_of(args->out.dtype);
  const LoopNest<3> all({&args->out, &args->table, &args->index.view});
  LoopNest<3> nest = all;
  const Axis<3> width = take_width(nest);
  if (width.extent == 1 && nest.rank() > 1 && gather_in_strips(call, *args, nest)) return;
  const bool columns_are_tables =
      width.extent > 1 && args->axis_stride == 1 && nest.inner().extent >= 32 &&
      nest.inner().stride == std::array{size, int64_t{0}, size_of(args->index.view.dtype)};
  if (pays_to_pack(*args, nest, width, columns_are_tables))
    return gather_from_packed(call, *args, nest, width);
  if (columns_are_tables) return gather_rows(call, args, all, {1, {}});
  gather_rows(call, args, nest, width);
}

}  // namespace oarlock::cpu
