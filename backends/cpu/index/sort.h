#pragma once

#include "cpu/layout/rows.h"
#include "cpu/runtime/memory.h"

namespace oarlock::cpu {

/// Ids with any strides.
struct Ids {
  char* data;
  DType dtype;
  LoopNest<1> axes;
  int64_t extent;
  bool wrap;
  bool skip;

  static Ids of(const OarlockIndex& ids) {
    return {data_of(ids.view), ids.view.dtype, LoopNest<1>({&ids.view}),
            ids.extent,        ids.wrap != 0,  ids.skip != 0};
  }
};

/// Copies `count` of the checked ids of a fused kernel, from `first` on.
inline void read_ids(int64_t* to, const OarlockIndex& ids, int64_t first, int64_t count) {
  copy_rows(Rows::dense(to, OARLOCK_INT64, count),
            Rows::dense(data_of(ids.view), ids.view.dtype, 1).from(first, 0), 1, count);
}

/// Whether the checked ids of a fused kernel are probably in order. `groups` tell if they are
/// present; otherwise a sample does.
bool seem_sorted(const OarlockIndex& ids, const OarlockGroups& groups);

/// The CSR form of some ids, in scratch memory: ids [1, 0, 1] give offsets [0, 1, 3] and order [1,
/// 0, 2].
class SortedIds {
 public:
  /// With `sparse`, only the ids that occur get a group, so the cost does not grow with their
  /// extent: ids [9, 4, 9] give the same offsets and order, and targets [4, 9].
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
