#pragma once

#include "cuda/loops.h"
#include "oarlock/backend_fused.h"

// The entries of the back-end table, the fused kernels, and the helpers that they share.
namespace oarlock::cuda {

// cuda_backend.cpp

void download(const Queue& queue, void* host, const OarlockView* in);

// move.cu

void fill(const Queue& queue, const OarlockView* out, OarlockElement value);
void copy(const Queue& queue, const OarlockView* out, const OarlockView* in);
void overlay(const Queue& queue, const OarlockOverlay* args);
void gather(const Queue& queue, const OarlockGather* args);
/// Copies within one type. If `in` is absent, `value` stands for it.
void move(const Queue& queue, LoopNest<2> nest, const Operand& out, const Operand& in,
          OarlockElement value = {});

// map.cu

void map(const Queue& queue, const OarlockMapArgs* args);
void cast(const Queue& queue, const OarlockView& out, const OarlockView& in);

// positions.cu

void iota(const Queue& queue, const OarlockView* out);
void resolve(const Queue& queue, const OarlockResolve* args);
void queue_resolve(const Queue& queue, const OarlockResolve* args, const OarlockNote* tag);
void queue_offsets(const Queue& queue, const OarlockOffsets* args, const OarlockNote* tag);
void expand_offsets(const Queue& queue, const OarlockView* ids, const OarlockView* offsets);
/// Checks `index` and waits for the result, unless it skips bad entries.
void require_in_range(const Queue& queue, const OarlockIndex& index);

// grouping.cu

void group_by(const Queue& queue, const OarlockGroups* out, int32_t* in_order,
              const OarlockIndex* ids);
void group_distinct(const Queue& queue, const OarlockDistinct* args);

// reduce.cpp, scatter.cpp, scan.cu, softmax.cu and edges.cu

void reduce(const Queue& queue, OarlockReduce kind, const OarlockView* out, const OarlockView* in);
void scatter(const Queue& queue, const OarlockScatter* args);
void aggregate(const Queue& queue, const OarlockAggregate* args);
void scan(const Queue& queue, const OarlockScan* args);
void segment_softmax(const Queue& queue, const OarlockSoftmax* args);
void edge_winners(const Queue& queue, const OarlockEdgeWinners* args);
void edge_dot(const Queue& queue, const OarlockEdgeDot* args);

// gemm.cpp and grouped_gemm.cu

void gemm(const Queue& queue, const OarlockGemm* args);
int64_t blas_fallbacks();
/// With our own kernel, which takes any strides.
void tiled_gemm(const Queue& queue, const OarlockGemm& args);
/// For a product that cuBLASLt has made; see gemm_overflow.cu.
void repair_overflow(const Queue& queue, const OarlockGemm& args);
void batched_gemm(const Queue& queue, const OarlockGemm* args);
void segment_gemm(const Queue& queue, const OarlockSegmentGemm* args);
void segment_outer(const Queue& queue, const OarlockSegmentGemm* args);

inline OarlockView vector_view(const Operand& x, int64_t count) {
  return {x.data, 0, x.dtype, 1, {count}, {1}};
}

/// A dense view of `data` in the shape of `model`.
inline OarlockView dense_like(OarlockView model, void* data, OarlockDType dtype) {
  model.buffer = data;
  model.offset = 0;
  model.dtype = dtype;
  int64_t stride = 1;
  for (int i = model.rank - 1; i >= 0; stride *= model.shape[i--]) model.strides[i] = stride;
  return model;
}

}  // namespace oarlock::cuda
