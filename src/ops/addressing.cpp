#include "ops/addressing.h"

#include <numeric>

#include "core/fail.h"
#include "plans/grouping.h"

namespace oarlock::ops {

Addressing::Addressing(const Call& call, const Dims& table_shape)
    : call_(call), how_(call.get<IndexAttributes>()), table_shape_(table_shape) {
  const Dims index =
      call.groups != nullptr ? Dims{call.groups->num_positions()} : call[kIndex].shape();
  const Dims& table = table_shape;
  const int axis = how_.axis;
  const auto refuse = [&](std::string_view rule) {
    fail<ValueError>(call.name(), "x has shape {} and index has {}, but {}", table, index, rule);
  };
  const auto require_equal = [&](int i, const char* rule) {
    if (index[i] == table[i]) return;
    refuse_sizes(call.name(), "x has shape {} and index has {}, but they must {} {}", table, index,
                 rule, i);
  };

  if (how_.form == IndexForm::along) {
    if (index.size() != table.size()) refuse("they must have one rank");
    for (int i = 0; i < table.size(); ++i) {
      if (i == axis || (table[i] == 1 && index[i] != 1)) {
        add_axis(index[i], -1, i);
      } else {
        if (index[i] != 1) require_equal(i, "broadcast on axis");
        add_axis(table[i], i, index[i] == 1 ? -1 : i);
      }
    }
    return;
  }

  const bool nd = how_.form == IndexForm::nd;
  const int first_position = nd ? axis : 0;
  const int last_position = index.size() - (nd ? 1 : 0);
  if (nd) {
    // The rank of the result depends on this size, so a compiler must fix it.
    while (addressed_ <= kMaxRank && Size(index[last_position]) > addressed_) ++addressed_;
    if (index[last_position] == 0) addressed_ = 0;
    if (addressed_ > table.size() - axis) {
      refuse(formatted("there are only {} axes for its last axis to address", table.size() - axis));
    }
  }
  if (table.size() - addressed_ + last_position - first_position > kMaxRank) {
    refuse(formatted("together they give more than {} axes", kMaxRank));
  }
  for (int i = 0; i < axis; ++i) {
    if (nd) require_equal(i, "agree on batch axis");
    add_axis(table[i], i, nd ? i : -1);
  }
  for (int i = first_position; i < last_position; ++i) add_axis(index[i], -1, i);
  for (int i = axis + addressed_; i < table.size(); ++i) add_axis(table[i], i, -1);
}

void Addressing::add_axis(int64_t extent, int table_axis, int index_axis) {
  table_axes_[shape_.size()] = table_axis;
  index_axes_[shape_.size()] = index_axis;
  shape_.push_back(extent);
}

Dims Addressing::narrow_table_shape() const {
  Dims narrow = table_shape_;
  for (int i = 0; i < shape_.size(); ++i) {
    if (index_axes_[i] < 0) narrow[table_axes_[i]] = 1;
  }
  return narrow;
}

Tensor Addressing::index(const Launch& launch) const {
  return call_.groups != nullptr ? PlanAccess::of(*call_.groups).ids(launch)
                                 : readable_index(launch, call_[kIndex]);
}

const Grouping* Addressing::fitting_plan() const {
  const bool fits = call_.groups != nullptr && call_.groups->size() == table_shape_[how_.axis];
  return fits ? &PlanAccess::of(*call_.groups) : nullptr;
}

IndexRange Addressing::range() const {
  const bool has_table = call_[kTable].defined();
  const bool cannot_fail =
      call_.groups != nullptr && call_.groups->size() <= table_shape_[how_.axis];
  return {.argument = call_.op.inputs[kIndex],
          .extents = std::span(table_shape_.begin() + how_.axis, addressed_),
          .tuples = how_.form == IndexForm::nd,
          .wrap = how_.wrap,
          .mode = cannot_fail ? without_waiting(how_.out_of_range) : how_.out_of_range,
          .bound = has_table ? nullptr : "size",
          .first_axis = how_.axis};
}

Addressing::Line Addressing::line_through(const Tensor& table) const {
  const int first = how_.axis;
  if (addressed_ == 1) return {{1}, 0, table_shape_[first], table.strides()[first]};
  Line line{{}, 0, 1, 0};
  for (int i = first; i < first + addressed_; ++i) {
    line.multipliers.push_back(table_shape_[i] > 1 ? table.strides()[i] : 0);
    line.stride = std::gcd(line.stride, line.multipliers[i - first]);
  }
  for (int i = 0; i < addressed_ && line.stride != 0; ++i) {
    line.multipliers[i] /= line.stride;
    const int64_t reach = line.multipliers[i] * (table_shape_[first + i] - 1);
    line.origin -= std::min<int64_t>(reach, 0);
    line.extent += std::abs(reach);
  }
  return line;
}

std::optional<int64_t> Addressing::stride_along(const Line& line, const Tensor& base) const {
  if (!base.defined()) return 0;
  if (addressed_ == 1) return base.strides()[how_.axis];
  int64_t places = 1;
  for (int i = 0; i < addressed_; ++i) places *= table_shape_[how_.axis + i];
  const Line own = line_through(base);
  const bool alike = own.stride == 0 || own.multipliers == line.multipliers;
  // A line with gaps would have the back end fill them from the base.
  if (!alike || line.extent != places) return std::nullopt;
  return own.stride;
}

OarlockView Addressing::lined_up(const Tensor& x, const int* axes, int64_t offset) const {
  OarlockView view = view_of(x);
  view.offset += offset * size_of(x.dtype());
  view.rank = shape_.size();
  for (int i = 0; i < view.rank; ++i) {
    view.shape[i] = shape_[i];
    view.strides[i] = axes[i] >= 0 ? x.strides()[axes[i]] : 0;
  }
  return view;
}

OarlockIndex Addressing::positions(const Launch& launch, const Tensor& index, const Line& line,
                                   Tensor& keys) const {
  const int32_t skip = skip_flag(launch, how_.out_of_range, fitting_plan() != nullptr);
  if (addressed_ == 1) {
    return {lined_up(index, index_axes_), line.extent, static_cast<int32_t>(how_.wrap), skip};
  }
  keys =
      launch.empty(std::span(index.shape().begin(), index.rank() - 1), index_type_for(line.extent));
  resolve(launch, keys, index, range(), line.multipliers, line.origin);
  return {lined_up(keys, index_axes_), line.extent, 0, skip};
}

bool Addressing::checks_first(const Launch& launch, const Target& out, bool is_empty) const {
  return (is_empty || (addressed_ == 1 && (out.is_user_buffer || launch.queues_checks()))) &&
         fitting_plan() == nullptr;
}

void Addressing::gather(const Launch& launch, const Target& out, const Tensor& table) const {
  const Tensor given = index(launch);
  const bool has_no_work = out.tensor.numel() == 0 || table.numel() == 0;
  if (checks_first(launch, out, has_no_work)) check_index(launch, given, range());
  if (has_no_work) return launch.fill(out.tensor, {});
  const Line line = line_through(table);
  Tensor keys;
  const OarlockGather args{view_of(out.tensor),
                           lined_up(table, table_axes_, -line.origin * line.stride), line.stride,
                           positions(launch, given, line, keys)};
  if (!launch.run_indexed(&OarlockBackend::gather, &args)) refuse_index(launch, given, range());
}

void Addressing::scatter(const Launch& launch, const Target& target, const Tensor& base,
                         OarlockElement fill, const Tensor& updates, Reduce reduce,
                         bool include_self) const {
  const Tensor& out = target.tensor;
  const Grouping* plan = fitting_plan();
  // Whether ids are given changes how a back end sums, so it must not depend on what is cached.
  const bool offsets_only =
      plan != nullptr && plan->from_offsets && reduce != Reduce::assign && !target.in_place;
  const Tensor given = offsets_only ? Tensor() : index(launch);
  const bool has_no_work = out.numel() == 0 || is_empty();
  if (checks_first(launch, target, has_no_work)) check_index(launch, given, range());
  if (has_no_work) {
    if (!target.in_place) base.defined() ? launch.copy(out, base) : launch.fill(out, fill);
    return;
  }

  const Line line = line_through(out);
  Tensor keys;
  const OarlockIndex places = positions(launch, given, line, keys);
  const std::optional<int64_t> base_stride = stride_along(line, base);
  if (!base_stride && !target.in_place) launch.copy(out, base);
  const bool in_place = target.in_place || !base_stride;
  const int64_t step = in_place ? line.stride : *base_stride;
  uint32_t position_axes = 0;
  for (int i = 0; i < shape_.size(); ++i) position_axes |= table_axes_[i] < 0 ? 1U << i : 0;
  const OarlockScatter args{
      .reduce = static_cast<OarlockReduce>(reduce),
      .include_self = static_cast<int32_t>(include_self),
      .in_place = static_cast<int32_t>(in_place),
      .position_axes = position_axes,
      .out = lined_up(out, table_axes_, -line.origin * line.stride),
      .out_axis_stride = line.stride,
      .base = {lined_up(in_place ? out : base, table_axes_, -line.origin * step), fill},
      .base_axis_stride = step,
      .updates = view_of(updates, shape_),
      .index = places,
      .groups =
          plan != nullptr && reduce != Reduce::assign ? plan->groups(launch) : OarlockGroups{}};
  if (!launch.run_indexed(&OarlockBackend::scatter, &args)) refuse_index(launch, given, range());
}

}  // namespace oarlock::ops
