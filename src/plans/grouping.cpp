#include "plans/grouping.h"

#include "core/fail.h"
#include "dispatch/call.h"
#include "oarlock/elementwise.h"
#include "oarlock/indexing.h"

namespace oarlock {
namespace {

constexpr int kUsesBeforeCaching = 2;

}  // namespace

Grouping::Grouping(const Tensor& ids, int64_t size, OutOfRange mode, const Launch* producer)
    : size(size),
      count(ids.numel()),
      device(ids.device()),
      dtype(ids.dtype()),
      mode(mode),
      from_offsets(false) {
  ids_.set(ids, producer);
}

Grouping::Grouping(const Sorted& sorted, int64_t count, bool skips, const Launch* producer)
    : size(sorted.offsets.numel() - 1),
      count(count),
      device(sorted.offsets.device()),
      dtype(sorted.offsets.dtype()),
      mode(skips ? OutOfRange::skip : OutOfRange::raise),
      from_offsets(!skips && !sorted.order.defined()) {
  sorted_.set(sorted, producer);
  // Each replay of a captured graph rewrites these offsets, so the back end must cache nothing.
  if (producer != nullptr && producer->capture() != 0) uses_ = kUsesBeforeCaching;
}

Grouping::~Grouping() {
  if (cached_offsets_ == nullptr) return;
  OarlockCall call = call_on(device, {});
  const OarlockView offsets = view_of(*cached_offsets_);
  backend_of(device).forget_offsets(&call, &offsets);
}

void Grouping::count_use(const Launch& launch, const Tensor& offsets) const {
  if (backend_of(device).survey_offsets == nullptr || uses_ >= kUsesBeforeCaching) return;
  if (launch.capture() != 0 || ++uses_ != kUsesBeforeCaching) return;
  cached_offsets_ = &offsets;
  const OarlockView view = view_of(offsets);
  launch.run(&OarlockBackend::survey_offsets, &view);
}

const Tensor& Grouping::ids(const Launch& launch) const {
  return ids_.get(launch, [this](const Launch& own) {
    const Sorted& groups = sorted(own);
    const bool needs_end = has_gaps() && !own.queues_checks();
    const int64_t present =
        needs_end ? own.download_integers(subrange(groups.offsets, size, 1))[0] : count;
    Tensor sorted_ids = needs_end ? own.full({count}, -1, dtype) : own.empty({count}, dtype);
    const OarlockView out = view_of(subrange(sorted_ids, 0, present));
    const OarlockView offsets = view_of(groups.offsets);
    if (present > 0) own.run(&OarlockBackend::expand_offsets, &out, &offsets);
    if (!groups.order.defined()) return sorted_ids;
    const ops::InterceptorScope unrecorded(nullptr);
    return scatter(sorted_ids, groups.order, sorted_ids,
                   {.out_of_range = OutOfRange::skip, .context = own.context()});
  });
}

const Grouping::Sorted& Grouping::sorted(const Launch& launch) const {
  return sorted_.get(launch, [this](const Launch& own) {
    if (count == 0) return Sorted{own.full({size + 1}, 0, dtype), {}};
    Sorted result{own.empty({size + 1}, dtype), own.empty({count}, dtype)};
    const OarlockGroups out{view_of(result.offsets), view_of(result.order)};
    const OarlockIndex keys{view_of(ids(own)), size, 0, static_cast<int32_t>(has_gaps())};
    int32_t in_order = 0;
    own.run(&OarlockBackend::group_by, &out, &in_order, &keys);
    if (in_order != 0) result.order = {};
    return result;
  });
}

const Grouping::Distinct& Grouping::distinct(const Launch& launch) const {
  return distinct_.get(launch, [this](const Launch& own) {
    Sorted all{own.empty({count + 1}, dtype), own.empty({count}, dtype)};
    Tensor rows = own.empty({count}, dtype);
    int64_t found = 0;
    int32_t in_order = 1;
    const OarlockDistinct args{{view_of(all.offsets), view_of(all.order)},
                               view_of(rows),
                               &found,
                               &in_order,
                               {view_of(ids(own)), size, 0, static_cast<int32_t>(has_gaps())}};
    if (count == 0) {
      own.fill(all.offsets, {});
    } else if (!own.run_fused("group_distinct", &args)) {
      // Sort on the CPU, which has to wait for the number of groups anyway.
      const ops::InterceptorScope unrecorded(nullptr);
      const Launch host(own.name());
      const Grouping copy(to_device(ids(own), Device(), own.context()), size, mode);
      const Distinct& on_host = copy.distinct(host);
      const Sorted& groups = on_host.groups->sorted(host);
      found = on_host.rows.numel();
      in_order = static_cast<int32_t>(!groups.order.defined());
      rows = to_device(on_host.rows, device);
      all = {to_device(groups.offsets, device),
             in_order != 0 ? Tensor() : to_device(groups.order, device)};
    }
    const Sorted groups{subrange(all.offsets, 0, found + 1), in_order != 0 ? Tensor() : all.order};
    return Distinct{subrange(rows, 0, found),
                    std::make_shared<Grouping>(groups, count, has_gaps(), &own)};
  });
}

OarlockGroups Grouping::groups(const Launch& launch) const {
  const auto& [offsets, order] = sorted(launch);
  count_use(launch, offsets);
  return {view_of(offsets), view_of(order)};
}

void Grouping::require_in_order(const Launch& launch) const {
  if (is_known_in_order_) return;
  const Tensor& order = sorted(launch).order;
  if (order.defined() && !launch.are_equal(order, launch.iota({count}, dtype))) {
    fail<ValueError>(launch.name(), "{}", kNotInOrder);
  }
  is_known_in_order_ = true;
}

void Grouping::write_counts(const Launch& launch, const Tensor& out) const {
  const Tensor& offsets = sorted(launch).offsets;
  launch.map(OARLOCK_SUB, out, subrange(offsets, 1, size), subrange(offsets, 0, size));
}

const Tensor& EdgeSide::neighbours(const Launch& launch, const EdgeSide& other) const {
  return neighbours_.get(launch, [&](const Launch& own) {
    const Tensor& order = grouping->sorted(own).order;
    const Tensor& ends = other.grouping->ids(own);
    return order.defined() ? take_rows(own, ends, order) : ends;
  });
}

Tensor take_rows(const Launch& launch, const Tensor& x, const Tensor& positions) {
  const ops::InterceptorScope unrecorded(nullptr);
  return gather(x, positions, {.out_of_range = OutOfRange::skip, .context = launch.context()});
}

}  // namespace oarlock
