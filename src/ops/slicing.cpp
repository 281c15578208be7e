#include "oarlock/slicing.h"

#include "ops/checks.h"
#include "ops/emit.h"

namespace oarlock::ops {
namespace {

/// A region of one shape, with every bound in range.
struct Box {
  Dims starts;
  Dims steps;
  Dims shape;
};

Box box_of(const Region& region, const Dims& shape) {
  Box box{shape, shape, shape};
  for (int i = 0; i < shape.size(); ++i) {
    const int64_t extent = shape[i];
    const int64_t step = region.steps[i];
    const int64_t lowest = step > 0 ? 0 : -1;
    const auto clamped = [&](int64_t bound) {
      return std::clamp(bound < 0 ? bound + extent : bound, lowest, lowest + extent);
    };
    const int64_t start = clamped(region.starts[i]);
    const int64_t distance = clamped(region.ends[i]) - start;
    const bool empty = step > 0 ? distance <= 0 : distance >= 0;
    box.shape[i] = empty ? 0 : step == 1 ? distance : (distance - (step > 0 ? 1 : -1)) / step + 1;
    box.starts[i] = empty ? 0 : start;
    box.steps[i] = box.shape[i] > 1 ? step : 1;
  }
  return box;
}

Tensor view_of_box(const Tensor& x, const Box& box, uint32_t dropped_axes = 0) {
  Dims shape;
  Dims strides;
  int64_t offset = 0;
  for (int i = 0; i < x.rank(); ++i) {
    offset += box.starts[i] * x.strides()[i];
    if (has_axis(dropped_axes, i)) continue;
    shape.push_back(box.shape[i]);
    strides.push_back(box.steps[i] * x.strides()[i]);
  }
  return restride(x, shape, strides, offset);
}

/// Writes `base`, or else `fill`, everywhere but in the box, which gets `value`.
void overlay(const Launch& launch, const Tensor& out, const Tensor& base, OarlockElement fill,
             const Box& box, const Tensor& value) {
  if (std::ranges::count(box.shape, 0) > 0) {
    return base.defined() ? launch.copy(out, base) : launch.fill(out, fill);
  }
  OarlockOverlay args{view_of(out), {view_of(base), fill}, view_of(value, box.shape), {}, {}};
  std::ranges::copy(box.starts, args.starts);
  std::ranges::copy(box.steps, args.steps);
  launch.run(&OarlockBackend::overlay, &args);
}

Tensor sliced(const Call& call) {
  const auto& region = call.get<Region>();
  return view_of_box(call[0], box_of(region, call[0].shape()), region.dropped_axes);
}

Signature infer_slice(const Call& call) {
  const auto& region = call.get<Region>();
  const Box box = box_of(region, call[0].shape());
  Signature result{{}, call[0].dtype()};
  for (int i = 0; i < box.shape.size(); ++i) {
    if (!has_axis(region.dropped_axes, i)) {
      result.shape.push_back(box.shape[i]);
    } else if (box.shape[i] != 1) {
      fail<ValueError>(call.name(), "decrease_axes names axis {}, but its size is {} rather than 1",
                       i, box.shape[i]);
    }
  }
  return result;
}

Signature infer_slice_assign(const Call& call) {
  const auto& region = call.get<Region>();
  if (region.dropped_axes == 0) {
    require_broadcast(call.name(), "value", call[1].shape(), box_of(region, call[0].shape()).shape);
  }
  return {call[0].shape(), call[0].dtype()};
}

void lower_slice_assign(const Call& call, const Launch& launch, const Target& out) {
  const auto& region = call.get<Region>();
  const Box box = box_of(region, call[0].shape());
  const Tensor value = insert_axes(call[1], region.dropped_axes);
  if (out.in_place) return launch.copy(view_of_box(out.tensor, box), value);
  overlay(launch, out.tensor, call[0], {}, box, value);
}

Signature infer_pad(const Call& call) {
  const auto& padding = call.get<Padding>();
  Dims shape = call[0].shape();
  for (int i = 0; i < shape.size(); ++i) {
    if (__builtin_add_overflow(shape[i], padding.before[i], &shape[i]) ||
        __builtin_add_overflow(shape[i], padding.after[i], &shape[i])) {
      fail<ValueError>(call.name(), "the padded size of axis {} overflows", i);
    }
  }
  return {shape, call[0].dtype()};
}

void lower_pad(const Call& call, const Launch& launch, const Target& out) {
  const Tensor& x = call[0];
  const auto& padding = call.get<Padding>();
  overlay(launch, out.tensor, kAbsent, element_of(call.name(), "value", padding.value, x.dtype()),
          {padding.before, Dims::filled(x.rank(), 1), x.shape()}, x);
}

void slice_gradient(Rule& rule);
void slice_assign_gradient(Rule& rule);
void pad_gradient(Rule& rule);

constexpr Operator kSlice{.name = "slice",
                          .arguments = {"x"},
                          .infer = infer_slice,
                          .lower = [](const Call& call, const Launch& launch,
                                      const Target& out) { launch.copy(out.tensor, sliced(call)); },
                          .gradient = slice_gradient};

constexpr Operator kSliceView{.name = "slice_view",
                              .arguments = {"x"},
                              .view = [](const Call& call, const Launch&) { return sliced(call); },
                              .gradient = slice_gradient};

constexpr Operator kSliceAssign{.name = "slice_assign",
                                .arguments = {"x", "value"},
                                .infer = infer_slice_assign,
                                .lower = lower_slice_assign,
                                .gradient = slice_assign_gradient,
                                .in_place_inputs = 0b1};

constexpr Operator kPad{.name = "pad",
                        .arguments = {"x"},
                        .infer = infer_pad,
                        .lower = lower_pad,
                        .gradient = pad_gradient};

const Registration kRegistration{&kSlice, &kSliceView, &kSliceAssign, &kPad};

void slice_gradient(Rule& rule) {
  rule.give(0, rule.emit(kSliceAssign, {rule.zeros(0), rule.upstream()}, rule.get<Region>()));
}

void slice_assign_gradient(Rule& rule) {
  Region region = rule.get<Region>();
  rule.give(1, sum_for_input(rule.emit(kSliceView, {rule.upstream()}, region), 1));
  region.dropped_axes = 0;
  const Value zero = constant(rule, 0, rule.kind(0).dtype);
  rule.give(0, rule.emit(kSliceAssign, {rule.upstream(), zero}, region));
}

void pad_gradient(Rule& rule) {
  const auto& padding = rule.get<Padding>();
  Region region{padding.before, {}, Dims::filled(padding.before.size(), 1)};
  for (const int64_t after : padding.after) region.ends.push_back(after > 0 ? -after : INT64_MAX);
  rule.give(0, rule.emit(kSliceView, {rule.upstream()}, region));
}

Region checked_region(const char* name, const Tensor& x, const Dims& axes, const Dims& starts,
                      const Dims& ends, const Dims& steps, const Dims& decrease_axes = {}) {
  checked_axes(name, x, axes);
  if (starts.size() != axes.size() || ends.size() != axes.size() ||
      (!steps.empty() && steps.size() != axes.size())) {
    fail<ValueError>(
        name, "starts {}, ends {} and any steps {} must each have an entry for each of axes {}",
        starts, ends, steps, axes);
  }
  Region region{Dims::filled(x.rank(), 0), Dims::filled(x.rank(), INT64_MAX),
                Dims::filled(x.rank(), 1), checked_axes(name, x, decrease_axes)};
  for (int i = 0; i < axes.size(); ++i) {
    const int axis = checked_axis(name, "x", x, axes[i]);
    region.starts[axis] = starts[i];
    region.ends[axis] = ends[i];
    if (!steps.empty()) region.steps[axis] = steps[i];
    if (region.steps[axis] == 0) fail<ValueError>(name, "steps[{}] must not be 0", i);
  }
  return region;
}

}  // namespace
}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor slice(const Tensor& x, const Dims& axes, const Dims& starts, const Dims& ends,
             const SliceOptions& options) {
  return invoke(
      {kSlice,
       {&x},
       checked_region("slice", x, axes, starts, ends, options.steps, options.decrease_axes)},
      options.context, options.out);
}

Tensor slice_view(const Tensor& x, const Dims& axes, const Dims& starts, const Dims& ends,
                  const Dims& steps) {
  return invoke({kSliceView, {&x}, checked_region("slice_view", x, axes, starts, ends, steps)});
}

Tensor slice_assign(const Tensor& x, const Tensor& value, const Dims& axes, const Dims& starts,
                    const Dims& ends, const SliceAssignOptions& options) {
  const Region region = checked_region("slice_assign", x, axes, starts, ends, options.steps);
  require_type_of("slice_assign", "value", value, "x", x);
  return invoke({kSliceAssign, {&x, &value}, region}, options.context, options.out);
}

Tensor pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& paddings,
           const PadOptions& options) {
  require_defined("pad", "x", x);
  if (std::ssize(paddings) != x.rank()) {
    fail<ValueError>("pad", "paddings has {} pairs, but x of shape {} needs one for each axis",
                     paddings.size(), x.shape());
  }
  Padding padding{{}, {}, options.value};
  for (const auto& [before, after] : paddings) {
    if (before < 0 || after < 0) {
      fail<ValueError>("pad", "paddings[{}] is ({}, {}), but none may be negative",
                       padding.before.size(), before, after);
    }
    padding.before.push_back(before);
    padding.after.push_back(after);
  }
  return invoke({kPad, {&x}, padding}, options.context, options.out);
}

}  // namespace oarlock
