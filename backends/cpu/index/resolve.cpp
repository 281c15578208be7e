#include "cpu/layout/tiles.h"
#include "cpu/primitives.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {

constexpr int64_t kTileElements = 1024;

void resolve(const OarlockCall& call, const OarlockResolve* args) {
  const OarlockView& index = args->index.view;
  const bool writes = args->out.buffer != nullptr;
  const Tiles tiles(LoopNest<2>({&index, &args->out}), kTileElements);
  tiles.run(call, int64_t{16} * args->components, [&](const Tiles<2>::Tile& tile) {
    const int64_t count = tile.rows * tile.columns;
    const Rows out = tiles.rows_of(tile, 1, data_of(args->out), args->out.dtype);
    const Rows tuples = tiles.rows_of(tile, 0, data_of(index), index.dtype);
    const bool is_plain = writes && out.dtype == OARLOCK_INT32 && tile.rows == 1 &&
                          out.column_stride == 4 &&
                          tuples.column_stride == args->components * size_of(index.dtype) &&
                          (args->components == 1 || args->component_stride == 1);
    if (is_plain && simd::flatten(out.data,
                                  {tuples.data, index.dtype, args->components, args->extents,
                                   args->multipliers, args->origin},
                                  count))
      return;
    int64_t keys[kTileElements];
    int64_t terms[kTileElements];
    alignas(64) char packed[8 * kTileElements];
    bool absent[kTileElements];
    bool all_present = true;

    for (int c = 0; c < args->components; ++c) {
      char* component = data_of(index) + c * args->component_stride * size_of(index.dtype);
      const char* dense = as_dense(tiles.rows_of(tile, 0, component, index.dtype), index.dtype,
                                   tile.rows, tile.columns, packed);
      int64_t* decoded = c == 0 ? keys : terms;
      if (!simd::decode(decoded, Rows::dense(dense, index.dtype, count), 1, count,
                        {args->extents[c], args->index.wrap != 0, args->multipliers[c]})) {
        if (args->index.skip == 0) throw BadIndex();
        if (all_present) std::fill_n(absent, count, false);
        all_present = false;
        for (int64_t i = 0; i < count; ++i) absent[i] |= decoded[i] == simd::kAbsent;
      }
      for (int64_t i = 0; writes && c > 0 && i < count; ++i) keys[i] += terms[i];
    }
    if (!writes) return;
    if (args->components == 0) std::fill_n(keys, count, 0);
    for (int64_t i = 0; args->origin != 0 && i < count; ++i) keys[i] += args->origin;
    for (int64_t i = 0; !all_present && i < count; ++i) keys[i] = absent[i] ? -1 : keys[i];
    copy_rows(out, Rows::dense(keys, OARLOCK_INT64, tile.columns), tile.rows, tile.columns);
  });
}

}  // namespace oarlock::cpu
