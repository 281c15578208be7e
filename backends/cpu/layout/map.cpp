#include "cpu/layout/tiles.h"
#include "cpu/primitives.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {

namespace {

constexpr int64_t kTileElements = 1024;

/// Calls `kernel(result, a, b, c, count)` on dense tiles. The third operand comes as `third_type`.
template <class Kernel>
void map_tiles(const OarlockCall& call, const OarlockMapArgs* args, DType third_type,
               DType result_type, const Kernel& kernel) {
  const OarlockView& out = args->out;
  const OarlockView* operands = args->operands;
  const Stores stores = stores_for(out);

  const Tiles tiles(LoopNest<4>({&out, &operands[0], &operands[1], &operands[2]}), kTileElements);
  tiles.run(call, 3 * size_of(args->compute), [&](const Tiles<4>::Tile& tile) {
    alignas(64) char buffers[3][kTileElements * 8];
    const char* dense[3] = {};
    for (int k = 0; k < 3 && operands[k].buffer != nullptr; ++k) {
      dense[k] = as_dense(tiles.rows_of(tile, k + 1, data_of(operands[k]), operands[k].dtype),
                          k == 2 ? third_type : args->compute, tile.rows, tile.columns, buffers[k]);
    }
    const Rows target = tiles.rows_of(tile, 0, data_of(out), out.dtype);
    const bool direct = stores == Stores::cached && out.dtype == result_type &&
                        target.is_dense(tile.rows, tile.columns);
    char* result = direct ? target.data : buffers[result_type == OARLOCK_BOOL ? 2 : 0];
    kernel(result, dense[0], dense[1], dense[2], tile.rows * tile.columns);
    if (!direct) {
      copy_rows(target, Rows::dense(result, result_type, tile.columns), tile.rows, tile.columns,
                stores);
    }
  });
}

}  // namespace

void map(const OarlockCall& call, const OarlockMapArgs* args) {
  const bool compares = args->op >= OARLOCK_EQUAL && args->op <= OARLOCK_GREATER;
  map_tiles(call, args, OARLOCK_BOOL, compares ? OARLOCK_BOOL : args->compute,
            [=](auto... tile) { simd::map(args->op, args->compute, tile...); });
}

void scaled_exp(const OarlockCall& call, const OarlockMapArgs* args) {
  map_tiles(call, args, args->compute, args->compute,
            [=](auto... tile) { simd::scaled_exp(args->compute, tile...); });
}

}  // namespace oarlock::cpu
