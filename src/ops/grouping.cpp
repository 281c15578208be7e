#include "ops/grouping.h"

namespace oarlock {

Grouping::Grouping(const Tensor& ids, int64_t size, bool skips)
    : size(size),
      count(ids.numel()),
      device(ids.device()),
      dtype(ids.dtype()),
      skips(skips),
      from_offsets(false) {
  ids_.set(ids);
}

Grouping::Grouping(const Tensor& offsets, int64_t count)
    : size(offsets.numel() - 1),
      count(count),
      device(offsets.device()),
      dtype(offsets.dtype()),
      skips(false),
      from_offsets(true) {
  sorted_.set({offsets, {}});
}

const Tensor& Grouping::ids(const Launch& launch) const {
  return ids_.get(launch, [this](const Launch& own) {
    Tensor expanded = own.empty({count}, dtype);
    const OarlockView out = view_of(expanded);
    const OarlockView offsets = view_of(sorted(own).offsets);
    if (count > 0) own.run(&OarlockBackend::expand_offsets, &out, &offsets);
    return expanded;
  });
}

const Grouping::Sorted& Grouping::sorted(const Launch& launch) const {
  return sorted_.get(launch, [this](const Launch& own) {
    if (count == 0) return Sorted{own.full({size + 1}, 0, dtype), {}};
    Sorted result{own.empty({size + 1}, dtype), own.empty({count}, dtype)};
    const OarlockGroups out{view_of(result.offsets), view_of(result.order)};
    const OarlockIndex keys{view_of(ids(own)), size, 0, static_cast<int32_t>(skips)};
    int32_t in_order = 0;
    own.run(&OarlockBackend::group_by, &out, &in_order, &keys);
    if (in_order != 0) result.order = {};
    return result;
  });
}

OarlockGroups Grouping::groups(const Launch& launch) const {
  const auto& [offsets, order] = sorted(launch);
  return {view_of(offsets), view_of(order)};
}

void Grouping::write_counts(const Launch& launch, const Tensor& out) const {
  const Tensor& offsets = sorted(launch).offsets;
  launch.map(OARLOCK_SUB, out, subvector(offsets, 1, size), subvector(offsets, 0, size));
}

const Tensor& EdgeSide::neighbours(const Launch& launch, const EdgeSide& other) const {
  return neighbours_.get(launch, [&](const Launch& own) {
    const Tensor& order = grouping->sorted(own).order;
    const Tensor& ends = other.grouping->ids(own);
    return order.defined() ? take(own, ends, order) : ends;
  });
}

Tensor take(const Launch& launch, const Tensor& values, const Tensor& positions) {
  if (positions.numel() == 0 || values.numel() == 0) {
    return launch.full(positions.shape(), 0, values.dtype());
  }
  Tensor out = launch.empty(positions.shape(), values.dtype());
  const OarlockGather args{view_of(out),
                           view_of(restride(values, out.shape(), {0})),
                           values.strides()[0],
                           {view_of(positions), values.numel(), 0, 1}};
  launch.run(&OarlockBackend::gather, &args);
  return out;
}

}  // namespace oarlock
