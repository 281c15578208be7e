#include "gradient/sparse.h"

#include "plans/grouping.h"

namespace oarlock::ops {

SparseRows sum_by_id(const Launch& launch, const Tensor& values, const Grouping& ids,
                     int64_t height) {
  const auto& [rows, groups] = ids.distinct(launch);
  const InterceptorScope unrecorded(nullptr);
  return {launch.copied(rows, DType::int64),
          segment_reduce(values, PlanAccess::groups_of(groups), {.context = launch.context()}),
          height};
}

SparseRows sum_of(const std::vector<SparseRows>& parts, const Context& context) {
  if (parts.size() == 1) return parts[0];
  const Launch launch("grad", parts[0].rows.device(), context);
  const int64_t height = parts[0].height;
  Dims shape = parts[0].values.shape();
  shape[0] = 0;
  for (const SparseRows& part : parts) shape[0] += part.rows.numel();
  const Tensor ids = launch.empty({shape[0]}, index_type_for(std::max(height, shape[0])));
  const Tensor values = launch.empty(shape, parts[0].values.dtype());
  for (int64_t first = 0; const SparseRows& part : parts) {
    launch.copy(subrange(ids, first, part.rows.numel()), part.rows);
    launch.copy(subrange(values, first, part.rows.numel()), part.values);
    first += part.rows.numel();
  }
  return sum_by_id(launch, values, Grouping(ids, height, OutOfRange::raise, &launch), height);
}

}  // namespace oarlock::ops
