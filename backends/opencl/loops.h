// The arguments that the host and the kernels share. This file is both C++ and OpenCL C.
#ifndef OARLOCK_OPENCL_LOOPS_H_
#define OARLOCK_OPENCL_LOOPS_H_

/// Nested loops over up to four operands, outermost first. Offsets and strides are in bytes.
struct Loops {
  long count;
  long rank;
  long offset[4];
  long extent[8];
  long stride[8][4];
  int dtype[4];
};

/// How tuples of positions become keys: origin + sum(position * multiplier) + batch * batch_step.
struct KeyArgs {
  long extent[8];
  long multiplier[8];
  long components;
  long component_stride;
  long origin;
  long batch_length;
  long batch_step;
  long wrap;
};

/// The reduction of terms that are sorted by key. A key's output row is `key % extent`.
struct ReduceArgs {
  long slots;
  /// A power of two. The first pass reduces each chunk that lies within one group.
  long chunk;
  long extent;
  long row_stride;
  long batch_length;
  int kind;
  int include_self;
};

/// A work item sorts or merges this many keys.
enum { kSortRun = 32, kStateBytes = 32 };

#endif
