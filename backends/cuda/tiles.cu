// Cuts our own matrix products into tiles, and joins the pieces of long sums.
#include "cuda/tiles.h"

#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

/// The terms are cut until there are at least about this many blocks, which fills the largest
/// devices. It is not asked of the device, so that all of them cut alike.
constexpr int64_t kEnoughBlocks = 256;
constexpr int kLeastPieceShift = 8;

/// A thread adds up the pieces of one sum, in order. There are threads for each run or, if
/// those are fewer, for each marker.
template <class T>
struct JoinPieces {
  static constexpr int kSteps = 1;
  static constexpr int kInFlight = 8;
  int64_t count;
  Tiling job;
  Divisor columns;
  Divisor rows;

  OARLOCK_DEVICE void operator()() const {
    const int64_t thread = thread_number();
    if (thread >= count) return;
    const Quotient column = columns.split(thread);
    const Quotient row = rows.split(column.whole);
    const bool by_run = job.runs <= job.markers;
    const int64_t run =
        by_run ? row.whole : group_of_slot(job.offsets, job.runs, row.whole << job.cutting.shift);
    if (run < 0) return;
    const Span terms = job.span_of(run);
    const int64_t first = job.cutting.first_marker(terms);
    if (!job.cutting.cuts(terms) || !(by_run || first == row.whole)) return;
    const int64_t end = first + job.cutting.pieces(terms);
    const char* from = job.partials.data + job.partials.at(0, row.rest, column.rest);
    double total = 0;
#pragma unroll 1
    for (int64_t marker = first; marker < end; marker += kInFlight) {
      T pieces[kInFlight] = {};
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
        if (marker + u < end) pieces[u] = as<T>(from + (marker + u) * job.partials.run_stride);
      }
#pragma unroll
      for (const T piece : pieces) total += piece;
    }
    const T results[] = {static_cast<T>(total)};
    store(job.out, job.out.at(run, row.rest, column.rest), results);
  }
};

/// Large tiles read less, but small results would leave most of one empty.
int side_for(const MatrixProduct& product) {
  const int64_t rows = product.cuts_depth ? product.rows : product.rows / product.runs;
  const bool is_large = std::min(rows, product.columns) > 64;
  return product.out.size == 2 || (product.out.size == 4 && is_large) ? 128 : 64;
}

void multiply(const Queue& queue, const MatrixProduct& product) {
  Tiling job(product, side_for(product));
  const OarlockDType number = std::max(job.out.dtype, OARLOCK_FLOAT32);
  const int64_t sums = job.rows * job.columns;
  const Scratch memory(queue, job.markers * sums, size_of(number));
  const OarlockView model{.rank = 3, .shape = {job.markers, job.rows, job.columns}};
  job.partials = {dense_like(model, memory.get(), number), 0, 1, 2};
  job.out.size == 2 ? multiply_on_tensor_cores(queue, job) : multiply_patches(queue, job);
  if (job.markers == 0) return;
  with_real(number, [&](auto zero) {
    launch(queue, JoinPieces<decltype(zero)>{std::min(job.runs, job.markers) * sums, job,
                                             Divisor(job.columns), Divisor(job.rows)});
  });
}

}  // namespace

Tiling::Tiling(const MatrixProduct& product, int side)
    : MatrixProduct(product),
      side(side),
      row_tiles(ceil_div(rows, side)),
      column_tiles(ceil_div(columns, side)) {
  if (!cuts_depth) return;
  const int64_t pieces = ceil_div(kEnoughBlocks, row_tiles.value() * column_tiles.value());
  cutting = {std::max(floor_log2(ceil_div(depth, pieces)), kLeastPieceShift)};
  markers = cutting.markers(depth);
}

void tiled_gemm(const Queue& queue, const OarlockGemm& args) {
  multiply(queue, {.out = {args.out, -1, 0, 1},
                   .input = {args.input, -1, 0, 1},
                   .x = {args.x, -1, 0, 1},
                   .y = {args.y, -1, 1, 0},
                   .rows = args.out.shape[0],
                   .columns = args.out.shape[1],
                   .depth = args.x.shape[1],
                   .alpha = args.alpha,
                   .beta = args.beta});
}

void segment_gemm(const Queue& queue, const OarlockSegmentGemm* args) {
  multiply(queue, {.out = {args->out, -1, 0, 1},
                   .input = {args->input, 0, -1, 1},
                   .x = {args->x, -1, 0, 1},
                   .y = {args->y, 0, 2, 1},
                   .rows = args->out.shape[0],
                   .columns = args->out.shape[1],
                   .depth = args->x.shape[1],
                   .offsets = args->offsets,
                   .runs = args->y.shape[0]});
}

void segment_outer(const Queue& queue, const OarlockSegmentGemm* args) {
  multiply(queue, {.out = {args->out, 0, 1, 2},
                   .input = {args->input, 0, -1, 1},
                   .x = {args->x, -1, 1, 0},
                   .y = {args->y, -1, 1, 0},
                   .rows = args->out.shape[1],
                   .columns = args->out.shape[2],
                   .depth = args->x.shape[0],
                   .offsets = args->offsets,
                   .runs = args->out.shape[0],
                   .cuts_depth = true});
}

}  // namespace oarlock::cuda
