#pragma once

#include "cpu/layout/rows.h"
#include "oarlock/backend_fused.h"

// The slots of the back-end table, as functions that throw `BadIndex` or `std::bad_alloc`.
namespace oarlock::cpu {

struct BadIndex {};

void fill(const OarlockCall& call, const OarlockView* out, OarlockElement value);
void iota(const OarlockCall& call, const OarlockView* out);
void copy(const OarlockCall& call, const OarlockView* out, const OarlockView* in);
void overlay(const OarlockCall& call, const OarlockOverlay* args);
void map(const OarlockCall& call, const OarlockMapArgs* args);
void scaled_exp(const OarlockCall& call, const OarlockMapArgs* args);
void reduce(const OarlockCall& call, OarlockReduce kind, const OarlockView* out,
            const OarlockView* in);
void scan(const OarlockCall& call, const OarlockScan* args);
void resolve(const OarlockCall& call, const OarlockResolve* args);
void gather(const OarlockCall& call, const OarlockGather* args);
void scatter(const OarlockCall& call, const OarlockScatter* args);
void group_by(const OarlockCall& call, const OarlockGroups* out, int32_t* in_order,
              const OarlockIndex* ids);
void expand_offsets(const OarlockCall& call, const OarlockView* ids, const OarlockView* offsets);
void gemm(const OarlockCall& call, const OarlockGemm* args);
void aggregate(const OarlockCall& call, const OarlockAggregate* args);
void edge_dot(const OarlockCall& call, const OarlockEdgeDot* args);
void edge_winners(const OarlockCall& call, const OarlockEdgeWinners* args);
void segment_softmax(const OarlockCall& call, const OarlockSoftmax* args);
void segment_cumsum(const OarlockCall& call, const OarlockSegmentScan* args);
void variance(const OarlockCall& call, const OarlockVariance* args);
void segment_variance(const OarlockCall& call, const OarlockVariance* args);
void batched_gemm(const OarlockCall& call, const OarlockGemm* args);
void segment_gemm(const OarlockCall& call, const OarlockSegmentGemm* args);
void segment_outer(const OarlockCall& call, const OarlockSegmentGemm* args);
void group_distinct(const OarlockCall& call, const OarlockDistinct* args);

/// `copy`, over loops that the caller has built. Operand 0 is the target.
void copy_nest(const OarlockCall& call, const LoopNest<2>& nest, char* to, DType to_type,
               char* from, DType from_type, Stores stores);
/// `copy_rows` on all threads, for rows that are not indexed. It packs a whole operand.
void copy_matrix(const OarlockCall& call, const Rows& to, const Rows& from, int64_t count,
                 int64_t width);

}  // namespace oarlock::cpu
