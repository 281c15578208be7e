#pragma once

#include "opencl/queue.h"

// The slots of backend.h. They throw `Failure`.
namespace oarlock::opencl {

// elementwise.cpp
void fill(const Queue& queue, const OarlockView* out, OarlockElement value);
void iota(const Queue& queue, const OarlockView* out);
void copy(const Queue& queue, const OarlockView* out, const OarlockView* in);
void map(const Queue& queue, const OarlockMapArgs* args);
void scan(const Queue& queue, const OarlockScan* args);

// indexing.cpp
void resolve(const Queue& queue, const OarlockResolve* args);
void gather(const Queue& queue, const OarlockGather* args);
void group_by(const Queue& queue, const OarlockGroups* out, int32_t* in_order,
              const OarlockIndex* ids);
void expand_offsets(const Queue& queue, const OarlockView* ids, const OarlockView* offsets);

/// Two int64 vectors: rising keys with -1 last, and the position that each came from.
struct Sorted {
  Buffer keys;
  /// Null if the positions are in order.
  Buffer order;
};
/// Checks an index along `positions`, whose second stride is the index's. Each `batch_length` of
/// them get keys of their own.
Sorted sort_index(const Queue& queue, const OarlockIndex& index, const LoopNest<4>& positions,
                  int64_t batch_length);
Sorted sort_groups(const Queue& queue, const OarlockGroups& groups, int64_t count);

// reduce.cpp
void reduce(const Queue& queue, OarlockReduce kind, const OarlockView* out, const OarlockView* in);
void scatter(const Queue& queue, const OarlockScatter* args);

// gemm.cpp
void gemm(const Queue& queue, const OarlockGemm* args);

}  // namespace oarlock::opencl
