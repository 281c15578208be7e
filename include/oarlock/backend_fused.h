/* The kernels that a back end may offer through `find_fused`. Each is optional, and may answer
 * OARLOCK_UNSUPPORTED before it has written anything; the core then composes it of primitives. */
#ifndef OARLOCK_BACKEND_FUSED_H_
#define OARLOCK_BACKEND_FUSED_H_

/* NOLINTBEGIN(modernize-*) */
#include "oarlock/backend.h"

/* Edges grouped by destination: slot s is an edge from sources[s]. Every one is in range. */
typedef struct {
  OarlockGroups groups;
  OarlockView sources;
} OarlockEdges;

/* "aggregate": out[d] = the sum or mean of weight[e] * x[source] over the edges of d. */
typedef struct {
  OarlockReduce reduce;
  OarlockView out;
  OarlockElement fill;
  OarlockView x;
  OarlockView weight; /* may be absent */
  OarlockEdges edges;
} OarlockAggregate;

/* "edge_dot": out[e] = x[source] . y[destination] for the edges in the groups. */
typedef struct {
  OarlockView out;
  OarlockView x;
  OarlockView y;
  OarlockEdges edges;
} OarlockEdgeDot;

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_BACKEND_FUSED_H_ */
