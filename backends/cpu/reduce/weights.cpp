#include "cpu/reduce/weights.h"

#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {

Rows EdgeRows::of_slots(int64_t first, int64_t count, int64_t column, int64_t* offsets) const {
  if (!order) return rows.from(first, column);
  simd::row_offsets(offsets, order, first, count, rows.row_stride);
  return rows.from(0, column).indexed(offsets);
}

Rows Weights::pack(const Panel& panel, DType dtype, char* buffer) const {
  const Scratch<int64_t> offsets(order ? panel.count : 0);
  const int64_t heads = heads_in(panel);
  const Rows own = of_slots(panel.first_slot, panel.count, panel.column / depth, offsets.get());
  const Rows packed = Rows::dense(buffer, dtype, heads);
  const bool is_overread = depth > 1 && depth != kWholeRow;
  if (!is_overread && own.dtype == dtype && own.is_dense(panel.count, heads)) {
    return Rows::dense(own.data, dtype, heads);
  }
  copy_rows(packed, own, panel.count, heads);
  return packed;
}

void Weights::apply(const Panel& panel, const Rows& values) const {
  const int64_t row_bytes = panel.width * size_of(values.dtype);
  const ScratchBytes head_bytes(panel.count * heads_in(panel) * size_of(values.dtype));
  const ScratchBytes spread_bytes(depth > 1 ? panel.count * row_bytes : 0);
  Rows heads = pack(panel, values.dtype, head_bytes.get());
  const Rows spread =
      depth > 1 ? Rows::dense(spread_bytes.get(), values.dtype, panel.width) : heads;
  heads.column_stride = 0;
  for (int64_t column = 0; depth > 1 && column < panel.width;) {
    const int64_t length = std::min(panel.width - column, depth - (panel.column + column) % depth);
    simd::spread_rows(spread.from(0, column), heads, panel.count, length);
    heads = heads.moved(size_of(heads.dtype));
    column += length;
  }
  simd::map(combine, values.dtype, values.data, values.data, spread.data, nullptr,
            panel.count * panel.width);
}

Rows Mask::pack(const Panel& panel, char* buffer) const {
  const Scratch<int64_t> offsets(order ? panel.count : 0);
  const Rows packed = Rows::dense(buffer, OARLOCK_UINT8, bytes_in(panel));
  copy_rows(packed, of_slots(panel.first_slot, panel.count, panel.column / 8, offsets.get()),
            panel.count, bytes_in(panel));
  return packed;
}

void Mask::apply(const Panel& panel, const Rows& values, char* out) const {
  const ScratchBytes bits(panel.count * bytes_in(panel) + kOverreadBytes);
  const Scratch<int64_t> offsets(panel.count);
  const Scratch<int64_t> bounds(panel.count + 1);
  simd::row_offsets(offsets.get(), {}, 0, panel.count, values.row_stride);
  simd::row_offsets(bounds.get(), {}, 0, panel.count + 1, 1);
  // Each row is a run of its own.
  simd::find_row_kernel(simd::Reduce::masked_sum, values.dtype,
                        values.dtype)({.data = values.data,
                                       .offsets = offsets.get(),
                                       .bounds = bounds.get(),
                                       .count = panel.count,
                                       .width = panel.width,
                                       .weights = pack(panel, bits.get()).data,
                                       .out = out,
                                       .weight_stride = bytes_in(panel),
                                       .first_bit = panel.column % 8});
}

}  // namespace oarlock::cpu
