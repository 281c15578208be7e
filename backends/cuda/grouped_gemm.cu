// The host side of the grouped GEMM, and the reduction that follows split-K.
#include "cuda/grouped_gemm.h"

#include "common/matrix_batch.h"
#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

/// K is split until there are about this many blocks, which fills the largest GPUs. It is a
/// constant so that every GPU rounds alike.
constexpr int64_t kEnoughBlocks = 256;
constexpr int kMinChunkShift = 8;
/// Above this many multiply-adds, one member of a batch is worth a call of cuBLASLt.
constexpr int64_t kMaxBatchedWork = int64_t{1} << 27;

/// A thread adds the partial sums of one output element, in order. The grid is over segments or
/// over chunk ids, whichever are fewer.
template <class T>
struct ReduceSplitK {
  static constexpr int kInFlight = 8;
  int64_t count;
  Tiling job;
  FastDivisor columns;
  FastDivisor rows;

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    const DivMod column = columns.divmod(thread);
    const DivMod row = rows.divmod(column.quotient);
    const bool by_segment = job.segments <= job.id_count;
    const int64_t segment =
        by_segment ? row.quotient
                   : group_of_slot(job.offsets, job.segments, row.quotient << job.chunking.shift);
    if (segment < 0) return;
    const Span terms = job.span_of(segment);
    const int64_t first = job.chunking.first_id(terms);
    if (!job.chunking.splits(terms) || !(by_segment || first == row.quotient)) return;
    const int64_t end = first + job.chunking.chunk_count(terms);
    const char* from = job.partials.data + job.partials.at(0, row.remainder, column.remainder);
    double total = 0;
#pragma unroll 1
    for (int64_t chunk_id = first; chunk_id < end; chunk_id += kInFlight) {
      T chunks[kInFlight] = {};
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
        if (chunk_id + u < end)
          chunks[u] = as<T>(from + (chunk_id + u) * job.partials.segment_stride);
      }
#pragma unroll
      for (const T chunk : chunks) total += chunk;
    }
    const T results[] = {static_cast<T>(total)};
    store(job.out, job.out.at(segment, row.remainder, column.remainder), results);
  }
};

/// Large tiles read less, but small results would leave most of one empty.
int side_for(const MatrixProduct& product) {
  const int64_t rows = product.is_row_segmented() ? product.rows / product.segments : product.rows;
  const bool is_large = std::min(rows, product.columns) > 64;
  return is_half(product.out.dtype) || (product.out.dtype == OARLOCK_FLOAT32 && is_large) ? 128
                                                                                          : 64;
}

void multiply(const Queue& queue, const MatrixProduct& product) {
  Tiling job(product, side_for(product));
  const OarlockDType number = compute_type(job.out.dtype);
  const int64_t sums = job.rows * job.columns;
  const Scratch memory(queue, job.id_count * sums, size_of(number));
  const OarlockView model{.rank = 3, .shape = {job.id_count, job.rows, job.columns}};
  job.partials = {dense_like(model, memory.get(), number), 0, 1, 2};
  is_half(job.out.dtype) ? multiply_on_tensor_cores(queue, job)
                         : multiply_on_cuda_cores(queue, job);
  with_float_type(number, [&](auto zero) {
    launch(queue, ReduceSplitK<decltype(zero)>{std::min(job.segments, job.id_count) * sums, job,
                                               FastDivisor(job.columns), FastDivisor(job.rows)});
  });
  repair_overflow(queue, product);
}

MatrixProduct product_of(const OarlockGemm& args) {
  return {.out = {args.out, -1, 0, 1},
          .input = {args.input, -1, 0, 1},
          .x = {args.x, -1, 0, 1},
          .y = {args.y, -1, 1, 0},
          .rows = args.out.shape[0],
          .columns = args.out.shape[1],
          .depth = args.x.shape[1],
          .alpha = args.alpha,
          .beta = args.beta};
}

}  // namespace

Tiling::Tiling(const MatrixProduct& product, int side)
    : MatrixProduct(product),
      side(side),
      row_tiles(ceil_div(rows, side)),
      column_tiles(ceil_div(columns, side)) {
  if (!is_k_segmented) return;
  const int64_t chunks = ceil_div(kEnoughBlocks, row_tiles.value() * column_tiles.value());
  chunking = {std::max(floor_log2(ceil_div(depth, chunks)), kMinChunkShift)};
  id_count = chunking.id_count(depth);
}

void tiled_gemm(const Queue& queue, const OarlockGemm& args) { multiply(queue, product_of(args)); }

void repair_overflow(const Queue& queue, const OarlockGemm& args) {
  repair_overflow(queue, product_of(args));
}

void batched_gemm(const Queue& queue, const OarlockGemm* args) {
  backends::MatrixBatch batch(*args);
  const MatrixProduct first = product_of(batch.member(0));
  if (first.rows * first.columns > kMaxBatchedWork / first.depth)
    throw Failure{OARLOCK_UNSUPPORTED};
  // Batch axes that do not merge take several launches, each along the longest.
  const auto* longest =
      std::max_element(batch.loops.begin(), batch.loops.end(),
                       [](const auto& a, const auto& b) { return a.extent < b.extent; });
  const auto members = batch.loops.take(
      batch.loops.rank() > 0 ? static_cast<int>(longest - batch.loops.begin()) : -1);
  for (int64_t i = 0; i < batch.loops.count(); ++i) {
    MatrixProduct product = product_of(batch.member(i));
    product.segments = members.extent;
    for (int k = 0; Matrices* matrices : {&product.out, &product.input, &product.x, &product.y})
      matrices->segment_stride = members.stride[k++];
    multiply(queue, product);
  }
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
                   .segments = args->y.shape[0]});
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
                   .segments = args->out.shape[0],
                   .is_k_segmented = true});
}

}  // namespace oarlock::cuda
