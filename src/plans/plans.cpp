#include "oarlock/plans.h"

#include <bit>
#include <span>
#include <utility>

#include "dispatch/checks.h"
#include "oarlock/elementwise.h"
#include "oarlock/indexing.h"
#include "plans/grouping.h"
#include "plans/index_checks.h"

namespace oarlock {
namespace {

using namespace ops;
using SharedGrouping = std::shared_ptr<const Grouping>;

void require_ids(const char* name, const char* argument, const Tensor& ids) {
  require_integer(name, argument, ids);
  require_rank(name, argument, ids, 1);
}

void require_one_device(const char* name, const Tensor& a, const Tensor& b) {
  if (a.device() != b.device()) {
    fail<ValueError>(name, "the arguments are on {} and {}", a.device().name(), b.device().name());
  }
}

/// What group ids, edges and bag ids may be. `bound` is the name of `size`.
IndexRange ids_below(int64_t size, OutOfRange mode, const char* argument, const char* bound) {
  return {.argument = argument, .extents = {size}, .mode = mode, .bound = bound};
}

OutOfRange mode_of_plan(const Launch& launch, OutOfRange asked) {
  return on_device(launch, checked_mode(launch.name(), asked));
}

/// Where offsets must end: at the number of `what`, or if that is null, at or before `count`.
struct ExpectedEnd {
  int64_t count;
  const char* what;

  void require(const char* name, int64_t actual) const {
    if (what == nullptr) return require_end_within(name, actual, count);
    if (actual == count) return;
    fail<ValueError>(name, "offsets must end at the number of {}, {}, but they end at {}", what,
                     count, actual);
  }
};

/// A checked, flat copy, with -1 for those skipped.
Tensor checked_ids(const Launch& launch, const Tensor& ids, const IndexRange& range) {
  Tensor copy = launch.empty(ids.shape(), index_type_for(std::max(range.extents[0], ids.numel())));
  resolve(launch, copy, readable_index(launch, ids), range);
  return copy.rank() == 1 ? copy : try_reshape(copy, {copy.numel()});
}

/// A checked int64 copy on the CPU.
Tensor checked_offsets(const Launch& launch, const Tensor& offsets) {
  Tensor copy = launch.on_host(offsets, DType::int64);
  const std::span values(static_cast<const int64_t*>(copy.data()), copy.numel());
  if (values.empty()) fail<ValueError>(launch.name(), "offsets must start at 0, but it is empty");
  if (values[0] != 0) {
    fail<ValueError>(launch.name(), "offsets must start at 0, but offsets[0] is {}", values[0]);
  }
  if (const auto fall = std::ranges::is_sorted_until(values); fall != values.end()) {
    fail<ValueError>(launch.name(), "offsets must never fall, but offsets[{}] is {} after {}",
                     fall - values.begin(), fall[0], fall[-1]);
  }
  return copy;
}

int64_t last_of(const Tensor& on_host) {
  return static_cast<const int64_t*>(on_host.data())[on_host.numel() - 1];
}

/// Waits for the device, since the last offset is the number of positions.
SharedGrouping grouping_from_offsets(const Launch& launch, const Tensor& offsets) {
  Tensor checked = checked_offsets(launch, offsets);
  const int64_t count = last_of(checked);
  if (!launch.device().is_cpu()) {
    const Tensor on_host = std::exchange(checked, launch.empty(offsets.shape(), DType::int64));
    launch.upload(checked, on_host.data());
  }
  const DType dtype = index_type_for(std::max(count, offsets.numel()));
  return std::make_shared<Grouping>(Grouping::Sorted{launch.dense(checked, dtype), {}}, count,
                                    false, &launch);
}

/// Given the number of positions, a device can check the offsets for itself.
SharedGrouping grouping_from_offsets(const Launch& launch, const Tensor& offsets, ExpectedEnd end,
                                     OutOfRange mode) {
  if (!launch.queues_checks() || offsets.numel() < 2) return grouping_from_offsets(launch, offsets);
  const bool may_end_early = end.what == nullptr;
  const Tensor given = readable_index(launch, offsets);
  const Tensor copy =
      launch.empty(given.shape(), index_type_for(std::max(end.count, given.numel())));
  const OarlockOffsets args{view_of(copy), view_of(given), end.count,
                            static_cast<int32_t>(may_end_early)};
  const auto note = std::bit_cast<OarlockNote>(
      FaultSource{launch.name(), "offsets", may_end_early ? "at or before " : "at ", 0, 1});
  const bool defers = launch.defers(mode != OutOfRange::raise);
  launch.run(&OarlockBackend::queue_offsets, &args, defers ? &note : nullptr);
  if (!defers) {
    QueuedChecks::add(launch, [=, name = launch.name(), context = launch.context()] {
      end.require(name, last_of(checked_offsets(Launch(name, given.device(), context), given)));
    });
  }
  return std::make_shared<Grouping>(Grouping::Sorted{copy, {}}, end.count, may_end_early, &launch);
}

/// Marks an edge as skipped in `ends` wherever `others` is `value`.
void skip_where(const Launch& launch, const Tensor& ends, const Tensor& others,
                int64_t value = -1) {
  const Tensor skipped = launch.empty(ends.shape(), DType::boolean);
  launch.map(OARLOCK_EQUAL, skipped, others, launch.full({}, value, others.dtype()));
  launch.map(OARLOCK_WHERE, ends, launch.full({}, -1, ends.dtype()), ends, skipped);
}

/// Takes ownership of `sources`, which were checked with `mode`; `what` names them in errors. With
/// `drops_edges`, an edge whose source is -1 is also removed from its destination's group.
Graph graph_of_rows(const Launch& launch, SharedGrouping rows, const Tensor& sources,
                    int64_t num_src, OutOfRange mode, bool drops_edges, const char* what) {
  ExpectedEnd{sources.numel(), what}.require(launch.name(), rows->count);
  if (drops_edges) {
    const Tensor destinations = launch.copied(rows->ids(launch), rows->dtype);
    skip_where(launch, destinations, sources);
    rows = std::make_shared<Grouping>(destinations, rows->size, mode, &launch);
  }
  return PlanAccess::between(std::make_shared<Grouping>(sources, num_src, mode, &launch),
                             std::move(rows));
}

SharedGrouping copied_to(const SharedGrouping& grouping, Device device) {
  if (grouping->device == device) return grouping;
  const Launch launch("to", grouping->device);
  if (grouping->from_offsets) {
    return std::make_shared<Grouping>(
        Grouping::Sorted{to_device(grouping->sorted(launch).offsets, device), {}}, grouping->count);
  }
  return std::make_shared<Grouping>(to_device(grouping->ids(launch), device), grouping->size,
                                    grouping->has_gaps() ? OutOfRange::skip : OutOfRange::raise);
}

}  // namespace

SharedGrouping grouping_from_ids(const Launch& launch, const Tensor& ids, const IndexRange& range) {
  return std::make_shared<Grouping>(checked_ids(launch, ids, range), range.extents[0],
                                    on_device(launch, range.mode), &launch);
}

Groups::Groups(const Tensor& ids, const GroupsOptions& options) {
  require_ids("Groups", "ids", ids);
  const Launch launch("Groups", ids.device(), options.context);
  const OutOfRange mode = mode_of_plan(launch, options.out_of_range);
  const int64_t size = group_count(launch, ids, options.size);
  QueuedChecks checks(launch);
  grouping_ = grouping_from_ids(launch, ids, ids_below(size, mode, "ids", "size"));
  grouping_->sorted(launch);
  checks.wait();
}

void require_end_within(const char* name, int64_t end, int64_t rows) {
  if (end > rows) fail<ValueError>(name, "offsets end at {}, but x has {} rows", end, rows);
}

Groups runs_of_offsets(const char* name, const Tensor& offsets, int64_t rows,
                       const Context& context) {
  require_ids(name, "offsets", offsets);
  const Launch launch(name, offsets.device(), context);
  return PlanAccess::groups_of(
      grouping_from_offsets(launch, offsets, {rows, nullptr}, OutOfRange::raise));
}

Groups Groups::from_offsets(const Tensor& offsets, const Context& context) {
  constexpr const char* kName = "Groups.from_offsets";
  require_ids(kName, "offsets", offsets);
  return Groups(grouping_from_offsets(Launch(kName, offsets.device(), context), offsets));
}

int64_t Groups::size() const { return grouping_->size; }
int64_t Groups::num_positions() const { return grouping_->count; }
Device Groups::device() const { return grouping_->device; }

Tensor Groups::ids(const Context& context) const {
  const Launch launch("Groups", device(), context);
  return launch.copied(grouping_->ids(launch), DType::int64);
}

Tensor Groups::order(const Context& context) const {
  const Launch launch("Groups", device(), context);
  const Tensor& order = grouping_->sorted(launch).order;
  return order.defined() ? launch.copied(order, DType::int64)
                         : launch.iota({num_positions()}, DType::int64);
}

Tensor Groups::position(const Context& context) const {
  const Tensor slots = Launch("Groups", device(), context).iota({num_positions()}, DType::int64);
  return scatter(slots, order(context), slots, {.context = context});
}

Tensor Groups::offsets(const Context& context) const {
  const Launch launch("Groups", device(), context);
  return launch.copied(grouping_->sorted(launch).offsets, DType::int64);
}

Tensor Groups::counts(const Context& context) const {
  const Launch launch("Groups", device(), context);
  Tensor counts = launch.empty({size()}, DType::int64);
  grouping_->write_counts(launch, counts);
  return counts;
}

Groups Groups::to(Device device) const { return Groups(copied_to(grouping_, device)); }

void Groups::prepare_backward(const Context& context) const {
  const Launch launch("Groups", device(), context);
  grouping_->ids(launch);
  grouping_->sorted(launch);
}

Graph::Graph(const Tensor& src, const Tensor& dst, int64_t num_src, const GraphOptions& options) {
  require_ids("Graph", "src", src);
  require_ids("Graph", "dst", dst);
  require_one_device("Graph", src, dst);
  if (src.numel() != dst.numel()) {
    fail<ValueError>("Graph", "src has {} entries, but dst has {}", src.numel(), dst.numel());
  }
  const Launch launch("Graph", src.device(), options.context);
  const OutOfRange mode = mode_of_plan(launch, options.out_of_range);
  checked_size("Graph", "num_src", num_src);
  const int64_t num_dst = checked_size("Graph", "num_dst", options.num_dst.value_or(num_src));
  QueuedChecks checks(launch);
  const Tensor sources = checked_ids(launch, src, ids_below(num_src, mode, "src", "num_src"));
  const Tensor destinations = checked_ids(launch, dst, ids_below(num_dst, mode, "dst", "num_dst"));
  if (mode != OutOfRange::raise) {
    skip_where(launch, sources, destinations);
    skip_where(launch, destinations, sources);
  }
  src_ = std::make_shared<EdgeSide>(std::make_shared<Grouping>(sources, num_src, mode, &launch));
  dst_ =
      std::make_shared<EdgeSide>(std::make_shared<Grouping>(destinations, num_dst, mode, &launch));
  dst_->neighbours(launch, *src_);
  checks.wait();
}

Graph Graph::from_csr(const Tensor& offsets, const Tensor& src, int64_t num_src,
                      const CsrOptions& options) {
  constexpr const char* kName = "Graph.from_csr";
  require_ids(kName, "offsets", offsets);
  require_ids(kName, "src", src);
  require_one_device(kName, offsets, src);
  const Launch launch(kName, src.device(), options.context);
  checked_size(kName, "num_src", num_src);
  const OutOfRange mode = mode_of_plan(launch, options.out_of_range);
  QueuedChecks checks(launch);
  const SharedGrouping rows = grouping_from_offsets(launch, offsets, {src.numel(), "edges"}, mode);
  const Tensor sources = checked_ids(launch, src, ids_below(num_src, mode, "src", "num_src"));
  Graph graph =
      graph_of_rows(launch, rows, sources, num_src, mode, mode != OutOfRange::raise, "edges");
  checks.wait();
  return graph;
}

Graph graph_of_bags(IndexArg ids, IndexArg offsets, int64_t height,
                    std::optional<int64_t> padding_index, const CsrOptions& options) {
  constexpr const char* kName = "embedding_bag";
  const Grouping* id_plan = ids.groups() != nullptr ? &PlanAccess::of(*ids.groups()) : nullptr;
  if (id_plan == nullptr) require_ids(kName, "ids", *ids.tensor());
  const Launch launch(kName, id_plan != nullptr ? id_plan->device : ids.tensor()->device(),
                      options.context);
  const Groups* bag_plan = offsets.groups();
  if (bag_plan == nullptr) require_ids(kName, "offsets", *offsets.tensor());
  const Device device = bag_plan != nullptr ? bag_plan->device() : offsets.tensor()->device();
  if (device != launch.device()) {
    fail<ValueError>(kName, "ids is on {}, but offsets is on {}", launch.device().name(),
                     device.name());
  }
  OutOfRange mode = mode_of_plan(launch, options.out_of_range);
  SharedGrouping rows = bag_plan != nullptr ? PlanAccess::shared(*bag_plan) : nullptr;
  if (rows != nullptr) rows->require_in_order(launch);
  if (rows == nullptr || !rows->from_offsets) {
    const ExpectedEnd end{id_plan != nullptr ? id_plan->count : ids.tensor()->numel(), "ids"};
    rows = grouping_from_offsets(launch,
                                 rows != nullptr ? rows->sorted(launch).offsets : *offsets.tensor(),
                                 end, rows != nullptr ? without_waiting(mode) : mode);
  }
  if (id_plan != nullptr) {
    mode = combined(mode, id_plan->mode);
    mode = on_device(launch, id_plan->size <= height ? without_waiting(mode) : mode);
  }
  const bool skip = mode == OutOfRange::skip;
  if (id_plan != nullptr && id_plan->size == height && id_plan->count == rows->count && !skip &&
      !padding_index) {
    return PlanAccess::between(PlanAccess::shared(*ids.groups()), rows);
  }
  const Tensor sources =
      checked_ids(launch, id_plan != nullptr ? id_plan->ids(launch) : *ids.tensor(),
                  ids_below(height, mode, "ids", "the height of table"));
  if (padding_index) {
    if (*padding_index < -height || *padding_index >= height) {
      fail<IndexError>(kName, "padding_index is {}, but the height of table is {}", *padding_index,
                       height);
    }
    skip_where(launch, sources, sources, (*padding_index + height) % height);
  }
  // A bad id whose check was deferred stays in its bag, and makes that NaN.
  return graph_of_rows(launch, rows, sources, height, padding_index ? OutOfRange::skip : mode,
                       skip || padding_index, "ids");
}

int64_t Graph::num_src() const { return src_->grouping->size; }
int64_t Graph::num_dst() const { return dst_->grouping->size; }
int64_t Graph::num_edges() const { return dst_->grouping->count; }
Device Graph::device() const { return dst_->grouping->device; }
Groups Graph::src() const { return PlanAccess::groups_of(src_->grouping); }
Groups Graph::dst() const { return PlanAccess::groups_of(dst_->grouping); }
Graph Graph::reversed() const { return {dst_, src_}; }

std::pair<Graph, Tensor> Graph::sorted(const Context& context) const {
  const Tensor order = dst().order(context);
  const Launch launch("Graph.sorted", device(), context);
  const auto side = [&](const Grouping& ends) {
    return std::make_shared<Grouping>(take_rows(launch, ends.ids(launch), order), ends.size,
                                      ends.mode, &launch);
  };
  return {PlanAccess::between(side(*src_->grouping), side(*dst_->grouping)), order};
}

Graph Graph::to(Device device) const {
  if (device == this->device()) return *this;
  return PlanAccess::between(copied_to(src_->grouping, device), copied_to(dst_->grouping, device));
}

void Graph::prepare_backward(const Context& context) const {
  const Launch launch("Graph", device(), context);
  dst_->neighbours(launch, *src_);
  src_->neighbours(launch, *dst_);
}

}  // namespace oarlock
