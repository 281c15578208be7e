#pragma once

#include "cuda/loops.h"

// Grouping positions by where an index sends them.
namespace oarlock::cuda {

/// A dense int32 or int64 vector in scratch memory.
struct Vector {
  Vector() = default;
  Vector(const Queue& queue, int64_t count, OarlockDType dtype)
      : memory(queue, count, size_of(dtype)), operand(memory.get(), dtype) {}

  Scratch memory;
  Operand operand;
};

/// The entries of an index in the order of `nest`, as batches that each have their own places.
/// An entry's key is its place among those of all batches, or `places` if it is out of range.
struct Keys {
  Keys(const OarlockIndex& index, const LoopNest<1>& nest, int64_t batch_length)
      : index(index),
        nest(nest),
        count(nest.count()),
        batch_length(batch_length),
        places(count / batch_length * index.extent) {}
  /// Of an index with one axis.
  explicit Keys(const OarlockIndex& ids) : Keys(ids, LoopNest<1>({&ids.view}), ids.view.shape[0]) {}

  /// Whether a table with a row for each place would cost far more than the entries do.
  bool are_sparse() const { return places / 4 > count; }
  int64_t groups() const { return are_sparse() ? count : places; }
  OarlockDType dtype() const {
    return std::max(places, count) < INT32_MAX ? OARLOCK_INT32 : OARLOCK_INT64;
  }

  OarlockIndex index;
  LoopNest<1> nest;
  int64_t count;
  int64_t batch_length;
  int64_t places;
};

/// Numbered entries, sorted stably by their keys. All lie in one allocation.
struct Sorted {
  Scratch memory;
  Operand keys;
  /// The number of the entry in each slot.
  Operand order;
  /// Room for the caller's own.
  Operand offsets;
};

/// Entries grouped by key, stably. Usually there is a group for each place. If the keys are
/// sparse, there is one for each slot: the last slot of a run has the run, and the rest are empty.
struct Grouped : Sorted {
  Grouped(const Queue& queue, const Keys& entries);

  int64_t groups;
  /// Each group's place; absent if that is its number.
  Operand places;
};

/// For each place, the number of the last entry that has it, or -1.
Vector last_entries(const Queue& queue, const Keys& keys);

/// A stable sort by the low `bits` of the keys. All four vectors have one type.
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
