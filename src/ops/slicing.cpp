#include "oarlock/slicing.h"

#include "dispatch/batch.h"
#include "dispatch/checks.h"
#include "ops/expressions.h"

namespace oarlock::ops {
namespace {

/// Python's slice bounds, for every axis.
struct SliceAttributes {
  Dims starts;
  Dims ends;
  Dims steps;
  uint32_t dropped_axes = 0;

  void fields(auto visit) {
    visit("starts", starts), visit("ends", ends), visit("steps", steps);
    visit("dropped_axes", dropped_axes);
  }
};

struct PadAttributes {
  Dims before;
  Dims after;
  Scalar value;

  void fields(auto visit) { visit("before", before), visit("after", after), visit("value", value); }
};

/// A slice of a tensor of one shape, with every bound in range.
struct Box {
  Dims starts;
  Dims steps;
  Dims shape;
};

/// As Python does it: from the end if it is negative, and then brought into [0, extent], or for a
/// falling step into [-1, extent - 1].
Size clamped_bound(Size bound, Size extent, bool rises) {
  const Size lowest = rises ? 0 : -1;
  // Comparing a symbol with an open bound would make a compiler guard on it.
  constexpr int64_t kOpen = int64_t{1} << 62;
  if (bound.value >= kOpen) return lowest + extent;
  if (bound.value <= -kOpen) return lowest;
  if (bound < 0) bound = bound + extent;
  return bound < lowest ? lowest : bound > lowest + extent ? lowest + extent : bound;
}

Box box_of(const SliceAttributes& region, const Dims& shape) {
  Box box{shape, shape, shape};
  for (int i = 0; i < shape.size(); ++i) {
    const int64_t step = std::max(region.steps[i], -INT64_MAX);
    const Size start = clamped_bound(region.starts[i], shape[i], step > 0);
    const Size end = clamped_bound(region.ends[i], shape[i], step > 0);
    const Size distance = step > 0 ? end - start : start - end;
    const bool is_empty = !(distance > 0);
    box.shape[i] = is_empty    ? 0
                   : step == 1 ? distance.value
                               : ((distance - 1) / std::abs(step) + 1).value;
    box.starts[i] = is_empty ? 0 : start.value;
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
  const auto& region = call.get<SliceAttributes>();
  return view_of_box(call[0], box_of(region, call[0].shape()), region.dropped_axes);
}

OutputTypes infer_slice(const Call& call) {
  const auto& region = call.get<SliceAttributes>();
  const Box box = box_of(region, call[0].shape());
  TensorType result{{}, call[0].dtype()};
  for (int i = 0; i < box.shape.size(); ++i) {
    if (!has_axis(region.dropped_axes, i)) {
      result.shape.push_back(box.shape[i]);
    } else if (box.shape[i] != 1) {
      refuse_sizes(call.name(), "decrease_axes names axis {}, but its size is {} rather than 1", i,
                   box.shape[i]);
    }
  }
  return {result};
}

OutputTypes infer_slice_assign(const Call& call) {
  const auto& region = call.get<SliceAttributes>();
  // Finding the box would make a compiler guard on its bounds, only for a check that it skips.
  if (region.dropped_axes == 0 && SymbolicScope::current() == nullptr) {
    require_broadcast(call.name(), "value", call[1].shape(), box_of(region, call[0].shape()).shape);
  }
  return like_first_input(call);
}

void lower_slice_assign(const Call& call, const Launch& launch, const Target& out) {
  const auto& region = call.get<SliceAttributes>();
  const Box box = box_of(region, call[0].shape());
  const Tensor value = insert_axes(call[1], region.dropped_axes);
  if (out.in_place) return launch.copy(view_of_box(out.tensor, box), value);
  overlay(launch, out.tensor, call[0], {}, box, value);
}

OutputTypes infer_pad(const Call& call) {
  const auto& padding = call.get<PadAttributes>();
  Dims shape = call[0].shape();
  for (int i = 0; i < shape.size(); ++i) {
    if (padding.before[i] > INT64_MAX - shape[i] ||
        padding.after[i] > INT64_MAX - shape[i] - padding.before[i]) {
      fail<ValueError>(call.name(), "the padded size of axis {} overflows", i);
    }
    shape[i] = (Size(shape[i]) + padding.before[i] + padding.after[i]).value;
  }
  return {{shape, call[0].dtype()}};
}

void lower_pad(const Call& call, const Launch& launch, const Target& out) {
  const Tensor& x = call[0];
  const auto& padding = call.get<PadAttributes>();
  overlay(launch, out.tensor, kAbsent, element_of(call.name(), "value", padding.value, x.dtype()),
          {padding.before, Dims::filled(x.rank(), 1), x.shape()}, x);
}

void slice_gradient(Rule& rule);
void slice_assign_gradient(Rule& rule);
void pad_gradient(Rule& rule);

void prepend(Dims& dims, int64_t value) {
  Dims longer{value};
  for (const int64_t each : dims) longer.push_back(each);
  dims = longer;
}

bool batch_slice(Batch& batch) {
  auto& region = batch.edit<SliceAttributes>();
  batch.expand(0);
  if (batch.member[1].defined())
    region.dropped_axes != 0 ? batch.expand(1) : batch.align(1, batch.rank(0));
  prepend(region.starts, 0);
  prepend(region.ends, INT64_MAX);
  prepend(region.steps, 1);
  region.dropped_axes <<= 1;
  return true;
}

const Operator& kSlice = define({
    .name = "slice",
    .inputs = {"x"},
    .attributes = SliceAttributes{},
    .function =
        function<slice>({{"x", Takes::data},
                         {"axes", Takes::integers},
                         {"starts", Takes::starts},
                         {"ends", Takes::ends},
                         option<&SliceOptions::steps>("steps", Takes::steps),
                         option<&SliceOptions::decrease_axes>("decrease_axes", Takes::integers)},
                        OtherTypes::moved),
    .infer = infer_slice,
    .lower = [](const Call& call, const Launch& launch,
                const Target& out) { launch.copy(out.tensor, sliced(call)); },
    .gradient = slice_gradient,
    .batch = batch_slice,
});

const Operator& kSliceView = define({
    .name = "slice_view",
    .inputs = {"x"},
    .attributes = SliceAttributes{},
    .infer = infer_slice,
    .view = [](const Call& call, const Launch&) { return sliced(call); },
    .gradient = slice_gradient,
    .batch = batch_slice,
});

const Operator& kSliceAssign = define({
    .name = "slice_assign",
    .inputs = {"x", "value"},
    .attributes = SliceAttributes{},
    .function = function<slice_assign>({{"x", Takes::data},
                                        {"value", Takes::operand},
                                        {"axes", Takes::integers},
                                        {"starts", Takes::starts},
                                        {"ends", Takes::ends},
                                        option<&SliceAssignOptions::steps>("steps", Takes::steps)},
                                       OtherTypes::moved),
    .infer = infer_slice_assign,
    .lower = lower_slice_assign,
    .gradient = slice_assign_gradient,
    .batch = batch_slice,
    .in_place_inputs = 0b1,
});

const Operator& kPad = define({
    .name = "pad",
    .inputs = {"x"},
    .attributes = PadAttributes{},
    .function = function<pad>({{"x", Takes::data},
                               {"paddings", Takes::paddings},
                               option<&PadOptions::value>("value", Takes::number)},
                              OtherTypes::moved),
    .infer = infer_pad,
    .lower = lower_pad,
    .gradient = pad_gradient,
    .batch =
        [](Batch& batch) {
          prepend(batch.edit<PadAttributes>().before, 0);
          prepend(batch.edit<PadAttributes>().after, 0);
          return true;
        },
});

void slice_gradient(Rule& rule) {
  rule.set_gradient(
      0, rule.emit(kSliceAssign, {rule.zeros(0), rule.upstream()}, rule.get<SliceAttributes>()));
}

void slice_assign_gradient(Rule& rule) {
  SliceAttributes region = rule.get<SliceAttributes>();
  rule.set_gradient(1, sum_for_input(rule.emit(kSliceView, {rule.upstream()}, region), 1));
  region.dropped_axes = 0;
  const Value zero = constant(rule, 0, rule.kind(0).dtype);
  rule.set_gradient(0, rule.emit(kSliceAssign, {rule.upstream(), zero}, region));
}

void pad_gradient(Rule& rule) {
  const auto& padding = rule.get<PadAttributes>();
  SliceAttributes region{padding.before, {}, Dims::filled(padding.before.size(), 1)};
  for (const Size after : padding.after)
    region.ends.push_back(after > 0 ? (Size(0) - after).value : INT64_MAX);
  rule.set_gradient(0, rule.emit(kSliceView, {rule.upstream()}, region));
}

SliceAttributes checked_region(const char* name, const Tensor& x, const Dims& axes,
                               const Dims& starts, const Dims& ends, const Dims& steps,
                               const Dims& decrease_axes = {}) {
  checked_axes(name, x, axes);
  if (starts.size() != axes.size() || ends.size() != axes.size() ||
      (!steps.empty() && steps.size() != axes.size())) {
    fail<ValueError>(
        name, "starts {}, ends {} and any steps {} must each have an entry for each of axes {}",
        starts, ends, steps, axes);
  }
  SliceAttributes region{Dims::filled(x.rank(), 0), Dims::filled(x.rank(), INT64_MAX),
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
  const SliceAttributes region =
      checked_region("slice_assign", x, axes, starts, ends, options.steps);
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
  PadAttributes padding{{}, {}, options.value};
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
