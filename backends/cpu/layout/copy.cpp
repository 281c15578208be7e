#include <utility>

#include "cpu/layout/tiles.h"
#include "cpu/primitives.h"
#include "cpu/runtime/memory.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kTileBytes = int64_t{32} << 10;
constexpr int64_t kOverlayChunkBytes = int64_t{32} << 10;

/// The indices of the region that fall in [begin, end) of one axis. A region with start 1, step 3
/// and extent 4 covers 1, 4, 7 and 10; its overlap with [4, 9) is {first = 1, count = 2}.
struct Overlap {
  int64_t first;
  int64_t count;
};

Overlap overlap_of(int64_t start, int64_t step, int64_t extent, int64_t begin, int64_t end) {
  // How many of the region's indices lie less than `distance` past its start.
  const auto before = [&](int64_t distance) {
    return distance <= 0 ? 0 : std::min(extent, ceil_div(distance, std::abs(step)));
  };
  const int64_t first = step > 0 ? before(begin - start) : before(start - end + 1);
  const int64_t last = step > 0 ? before(end - start) : before(start - begin + 1);
  return {first, last - first};
}

/// Writes the box from `begin` with `extents`: the base first, then the region over it.
void overlay_box(const OarlockCall& call, const OarlockOverlay& args, const int64_t* begin,
                 const int64_t* extents, Stores stores) {
  const DType dtype = args.out.dtype;
  const int rank = args.out.rank;
  int64_t bytes = size_of(dtype);
  int64_t dense_strides[OARLOCK_MAX_RANK];
  for (int i = rank - 1; i >= 0; bytes *= extents[i--]) dense_strides[i] = bytes;
  const bool staged = stores == Stores::non_temporal;
  const ScratchBytes stage(staged ? bytes : 0);

  LoopNest<2> base_nest;
  LoopNest<2> value_nest;
  LoopNest<2> out_nest;
  char* out = data_of(args.out);
  char* base = data_of(args.base);
  char* value = data_of(args.value);
  int64_t region_offset = 0;
  bool covered = true;
  for (int i = 0; i < rank; ++i) {
    const int64_t stride = staged ? dense_strides[i] : byte_stride(args.out, i);
    const Overlap part = overlap_of(args.starts[i], args.steps[i], args.value.shape[i], begin[i],
                                    begin[i] + extents[i]);
    out += begin[i] * byte_stride(args.out, i);
    base += begin[i] * byte_stride(args.base.view, i);
    value += part.first * byte_stride(args.value, i);
    region_offset += (args.starts[i] + part.first * args.steps[i] - begin[i]) * stride;
    covered &= part.count == extents[i];
    base_nest.push({extents[i], {stride, byte_stride(args.base.view, i)}});
    value_nest.push({part.count, {stride * args.steps[i], byte_stride(args.value, i)}});
    out_nest.push({extents[i], {byte_stride(args.out, i), dense_strides[i]}});
  }
  const bool touched = value_nest.count() > 0;
  char* target = staged ? stage.get() : out;
  if (!covered) copy_nest(call, base_nest, target, dtype, base, dtype, Stores::cached);
  if (touched) {
    copy_nest(call, value_nest, target + region_offset, dtype, value, dtype, Stores::cached);
  }
  if (staged) copy_nest(call, out_nest, out, dtype, target, dtype, stores);
}

/// If the region and the slabs of base around it all lie in long runs, copies each on its own.
bool overlay_in_slabs(const OarlockCall& call, const OarlockOverlay& args, Stores stores) {
  constexpr int64_t kMinRunBytes = 1024;
  const OarlockView& out = args.out;
  int64_t unit = size_of(out.dtype);
  bool is_innermost_cut = true;
  for (int i = out.rank - 1; i >= 0; unit *= out.shape[i--]) {
    if (args.steps[i] != 1) return false;
    const int64_t taken = args.value.shape[i];
    if (taken == out.shape[i] || !std::exchange(is_innermost_cut, false)) continue;
    for (const int64_t run : {args.starts[i], taken, out.shape[i] - args.starts[i] - taken}) {
      if (run > 0 && run * unit < kMinRunBytes) return false;
    }
  }
  OarlockView to = out;
  char* target = data_of(out);
  char* base = data_of(args.base);
  for (int i = 0; i < out.rank; ++i) {
    const int64_t end = args.starts[i] + args.value.shape[i];
    for (const auto& [first, count] :
         {std::pair{int64_t{0}, args.starts[i]}, std::pair{end, out.shape[i] - end}}) {
      to.shape[i] = count;
      if (count == 0) continue;
      copy_nest(call, LoopNest<2>({&to, &args.base.view}), target + first * byte_stride(out, i),
                out.dtype, base + first * byte_stride(args.base.view, i), out.dtype, stores);
    }
    to.shape[i] = args.value.shape[i];
    target += args.starts[i] * byte_stride(out, i);
    base += args.starts[i] * byte_stride(args.base.view, i);
  }
  copy_nest(call, LoopNest<2>({&to, &args.value}), target, out.dtype, data_of(args.value),
            out.dtype, stores);
  return true;
}

}  // namespace

void copy_nest(const OarlockCall& call, const LoopNest<2>& nest, char* to, DType to_type,
               char* from, DType from_type, Stores stores) {
  // Negative strides move to the source: reading backwards has vector code, and writing has none.
  LoopNest<2> forwards;
  for (const auto& [extent, strides] : nest) {
    const bool turns = strides[0] < 0;
    to += turns ? (extent - 1) * strides[0] : 0;
    from += turns ? (extent - 1) * strides[1] : 0;
    forwards.push({extent, {std::abs(strides[0]), turns ? -strides[1] : strides[1]}});
  }
  forwards.sort_by(0);
  forwards.merge();
  const Tiles tiles(forwards, kTileBytes / size_of(to_type));
  tiles.run(call, size_of(to_type) + size_of(from_type), [&](const auto& tile) {
    copy_rows(tiles.rows_of(tile, 0, to, to_type), tiles.rows_of(tile, 1, from, from_type),
              tile.rows, tile.columns, stores);
  });
}

void copy_matrix(const OarlockCall& call, const Rows& to, const Rows& from, int64_t count,
                 int64_t width) {
  LoopNest<2> nest;
  nest.push({count, {to.row_stride, from.row_stride}});
  nest.push({width, {to.column_stride, from.column_stride}});
  copy_nest(call, nest, to.data, to.dtype, from.data, from.dtype, Stores::cached);
}

void copy(const OarlockCall& call, const OarlockView* out, const OarlockView* in) {
  copy_nest(call, LoopNest<2>({out, in}), data_of(*out), out->dtype, data_of(*in), in->dtype,
            stores_for(*out, footprint_of(*in)));
}

void fill(const OarlockCall& call, const OarlockView* out, OarlockElement value) {
  const OarlockView constant{.buffer = value.bytes,
                             .offset = 0,
                             .dtype = out->dtype,
                             .rank = out->rank,
                             .shape = {},
                             .strides = {}};
  copy(call, out, &constant);
}

void iota(const OarlockCall& call, const OarlockView* out) {
  char* data = data_of(*out);
  parallel_for(call, count_of(*out), 8, [&](int64_t begin, int64_t end) {
    if (out->dtype == OARLOCK_INT64) {
      for (int64_t i = begin; i < end; ++i) store(data + 8 * i, i);
    } else {
      for (int64_t i = begin; i < end; ++i) store(data + 4 * i, static_cast<int32_t>(i));
    }
  });
}

// Works in boxes that fit in L1, so memory sees each element written once.
void overlay(const OarlockCall& call, const OarlockOverlay* args) {
  const OarlockView& out = args->out;
  const int64_t size = size_of(out.dtype);
  int64_t box[OARLOCK_MAX_RANK];
  int64_t box_bytes = size;
  int64_t boxes = 1;
  for (int i = out.rank - 1; i >= 0; --i) {
    box[i] = std::clamp<int64_t>(kOverlayChunkBytes / box_bytes, 1, out.shape[i]);
    box_bytes *= box[i];
    boxes *= ceil_div(out.shape[i], box[i]);
  }
  const Stores stores =
      stores_for(out, std::max(footprint_of(args->value), footprint_of(args->base.view)));
  if (boxes > 1 && overlay_in_slabs(call, *args, stores)) return;
  parallel_each(call, boxes, 2 * box_bytes, [&](int64_t number) {
    int64_t begin[OARLOCK_MAX_RANK];
    int64_t extents[OARLOCK_MAX_RANK];
    for (int i = out.rank - 1; i >= 0; --i) {
      const int64_t steps = ceil_div(out.shape[i], box[i]);
      begin[i] = number % steps * box[i];
      extents[i] = std::min(box[i], out.shape[i] - begin[i]);
      number /= steps;
    }
    overlay_box(call, *args, begin, extents, stores);
  });
}

}  // namespace oarlock::cpu
