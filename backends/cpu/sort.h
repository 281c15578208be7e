#pragma once

#include "cpu/memory.h"
#include "cpu/rows.h"

namespace oarlock::cpu {

/// Ids, wherever they lie.
struct Ids {
  char* data;
  DType dtype;
  LoopNest<1> axes;
  int64_t extent;
  bool wrap;
  bool skip;
};

/// Positions, stably grouped by id, in scratch memory.
class SortedIds {
 public:
  /// With `sparse`, only the ids that occur get a group, and the cost is by the number of ids
  /// rather than by their extent.
  SortedIds(const OarlockCall& call, const Ids& ids, bool sparse);

  int64_t groups = 0;
  IndexVector offsets;
  /// Absent if the ids were in order.
  IndexVector order;
  /// The id of each group, if sparse.
  IndexVector targets;

 private:
  template <class Index>
  void sort(const OarlockCall& call, const Ids& ids, bool sparse);

  ScratchBytes offset_bytes_;
  ScratchBytes order_bytes_;
  ScratchBytes target_bytes_;
};

}  // namespace oarlock::cpu
