#pragma once

#include "cuda/loops.h"

// Sorting the entries of an index by destination, into CSR form.
namespace oarlock::cuda {

/// A dense int32 or int64 vector in scratch memory.
struct IndexBuffer {
  IndexBuffer() = default;
  IndexBuffer(const Queue& queue, int64_t count, OarlockDType dtype)
      : memory(queue, count, size_of(dtype)), operand(memory.get(), dtype) {}

  Scratch memory;
  Operand operand;
};

/// The sort keys of an index. Its entries, in the order of `nest`, form batches that each have
/// their own destinations. The key of an entry is batch * extent + index, or `destinations` if the
/// index is out of range, which sorts it last.
struct Keys {
  Keys(const OarlockIndex& index, const LoopNest<1>& nest, int64_t batch_length)
      : index(index),
        nest(nest),
        count(nest.count()),
        batch_length(batch_length),
        destinations(count / batch_length * index.extent) {}
  /// Of an index with one axis.
  explicit Keys(const OarlockIndex& ids) : Keys(ids, LoopNest<1>({&ids.view}), ids.view.shape[0]) {}

  /// Whether an offset for every destination would cost far more than the entries do.
  bool are_sparse() const { return destinations / 4 > count; }
  int64_t groups() const { return are_sparse() ? count : destinations; }
  OarlockDType dtype() const {
    return std::max(destinations, count) < INT32_MAX ? OARLOCK_INT32 : OARLOCK_INT64;
  }

  OarlockIndex index;
  LoopNest<1> nest;
  int64_t count;
  int64_t batch_length;
  int64_t destinations;
};

/// Entries sorted stably by key, and where each key starts.
struct Sorted {
  Scratch memory;
  Operand keys;
  /// The number of the entry in each slot.
  Operand order;
  Operand offsets;
};

/// Entries in CSR form, usually with a group for each destination. Sparse keys get a group for each
/// slot instead, because the host does not know how many are distinct: the last slot of each run of
/// equal keys has the whole run, and the other groups are empty.
struct Grouped : Sorted {
  Grouped(const Queue& queue, const Keys& entries);

  int64_t groups;
  /// Each group's destination. Null means the identity.
  Operand group_keys;
};

/// For each destination, the last entry that goes there, or -1.
IndexBuffer last_entries(const Queue& queue, const Keys& keys);

/// CUB's stable radix sort, on the low `bits` of the keys. All four vectors have one type.
struct PairSort {
  int64_t workspace_bytes(const Queue& queue) const;
  void run(const Queue& queue, void* workspace, int64_t bytes) const;

  int64_t count;
  int bits;
  Operand keys;
  Operand values{};
  Operand sorted_keys{};
  Operand sorted_values{};
};

}  // namespace oarlock::cuda
