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
struct Keying {
  long extent[8];
  long multiplier[8];
  long components;
  long component_stride;
  long origin;
  long batch_length;
  long batch_step;
  long wrap;
};

/// How terms that are sorted by key are folded. A key's row of the output is `key % extent`.
struct Folding {
  long slots;
  /// A power of two. A block that lies within one group is folded beforehand.
  long block;
  long extent;
  long row_stride;
  long batch_length;
  int kind;
  int include_self;
};

/// A work item sorts or merges this many keys.
enum { kSortRun = 32, kFoldStateBytes = 32 };

#endif
