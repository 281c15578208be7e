/* The kernels that a back end may offer through `find_fused`. Each is optional, and may answer
 * OARLOCK_UNSUPPORTED before it has written anything; the core then composes it of primitives.
 *
 * Values are floats unless a kernel says otherwise; "aggregate" also takes int32 and int64. Floats
 * are computed in float64 if an operand has that type, and else in float32. */
#ifndef OARLOCK_BACKEND_FUSED_H_
#define OARLOCK_BACKEND_FUSED_H_

/* NOLINTBEGIN(modernize-*) */
#include "oarlock/backend.h"

/* Edges grouped by destination: slot s is edge groups.order[s], which comes from sources[s]. Edges
 * past the last offset are absent; their rows in an output are left alone. */
typedef struct {
  OarlockGroups groups;
  OarlockView sources;
} OarlockEdges;

/* What edge e carries: column c is x[source, c] combined with weight[e, c / depth], where depth is
 * the number of columns of x for each one of the weight. The rows of x are dense. */
typedef struct {
  OarlockView x;
  OarlockView weight; /* may be absent */
  OarlockMap combine; /* MUL or ADD */
} OarlockMessages;

/* A mask is dense uint8. It marks column c of edge e by bit c % 8 of mask[e, c / 8]. */

/* "aggregate": out[d] = the sum, mean, max or min of the messages to d, or `fill` if it has none.
 */
typedef struct {
  OarlockReduce reduce;
  OarlockView out;
  OarlockElement fill;
  OarlockMessages messages;
  OarlockView mask; /* absent, or with SUM the terms that count */
  OarlockEdges edges;
} OarlockAggregate;

/* "edge_winners": marks where a message equals best[destination], or both are NaN. `best` has dense
 * rows, of the type of x or, with a weight, the computing type. */
typedef struct {
  OarlockView mask;
  OarlockMessages messages;
  OarlockView best;
  OarlockEdges edges;
} OarlockEdgeWinners;

/* "edge_dot": out[e, h] = the sum of x[source, c] * y[destination, c] where c / depth is h. x and y
 * have dense rows and one type. */
typedef struct {
  OarlockView out;
  OarlockView x;
  OarlockView y;
  OarlockView mask; /* absent, or the terms that count */
  OarlockEdges edges;
} OarlockEdgeDot;

/* "segment_softmax": within groups along the middle axis of [outer, length, inner] views. With an
 * upstream, `values` is a softmax and `out` gets the gradient of its input. */
typedef struct {
  OarlockView out;
  OarlockView values;
  OarlockView upstream; /* may be absent */
  OarlockIndex ids;     /* dense and checked; with `skip`, -1 marks a position that gives 0 */
  OarlockGroups groups; /* the ids, already grouped, or absent */
} OarlockSoftmax;

/* "segment_cumsum": the running sum within each group, in the order of the positions, along the
 * middle axis of [outer, length, inner] views. It is kept in float64 or int64, whichever is of the
 * kind of `out`, and each result is rounded once. `values` may have any type. */
typedef struct {
  OarlockView out;
  OarlockView values;
  OarlockIndex ids;     /* as for a softmax */
  OarlockGroups groups; /* the ids, already grouped, or absent */
  int32_t reverse;      /* whether it runs from a group's last position to its first */
} OarlockSegmentScan;

/* "variance": over the axes on which `out`, of the rank of `values`, has extent 1, the sum of the
 * squared deviations from the mean, over max(count - correction, 0). It keeps its accuracy however
 * large the mean is. `values` may have any type.
 * "segment_variance": the same within groups along the middle axis of [outer, length, inner] views.
 * A group of no more than `correction` values gives `fill`. */
typedef struct {
  OarlockView out;
  OarlockView mean; /* absent, or like `out`; never with groups */
  OarlockView values;
  double correction;
  int32_t takes_root; /* whether `out` gets the standard deviation */
  /* The rest is for "segment_variance". */
  OarlockElement fill;
  OarlockIndex ids;     /* as for a softmax; a skipped position is absent */
  OarlockGroups groups; /* the ids, already grouped, or absent */
} OarlockVariance;

/* "batched_gemm": as `gemm`, with an OarlockGemm whose views have the same leading batch axes. */

/* "segment_gemm": for each run g of rows between `offsets`, which is dense and int32 or int64,
 * out[run] = input[g] + x[run] @ y[g]. Later rows of `out` get 0.
 * "segment_outer": out[g] = transpose(x[run]) @ y[run], which is 0 for an empty run. */
typedef struct {
  OarlockView out;
  OarlockView input; /* may be absent */
  OarlockView x;
  OarlockView y;
  OarlockView offsets;
} OarlockSegmentGemm;

/* "group_distinct": as `group_by`, but only ids that occur get a group, and the cost is by the
 * number of ids. `rows` gets each group's id. All three have room for a group for each id. */
typedef struct {
  OarlockGroups out;
  OarlockView rows;
  int64_t* group_count; /* on the host, as is `in_order` */
  int32_t* in_order;
  OarlockIndex ids;
} OarlockDistinct;

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_BACKEND_FUSED_H_ */
