// Plans, `segment_reduce` and `segment_softmax`.

#include <cmath>
#include <utility>

#include "cases.h"
#include "draw_index.h"
#include "oarlock/autograd.h"
#include "oarlock/indexing.h"
#include "oarlock/segments.h"

namespace oarlock::test {
namespace {

struct Segments {
  Frame frame;
  IndexUse use;
  int axis = 0;

  int64_t size() const { return use.sizes[0]; }
  Shape result_shape() const { return frame.with(use.sizes); }
  Places targets(const Array& ids) const {
    return take_axis_places(frame.before, size(), frame.after, use.resolve(ids));
  }

  Tensor call(const Tensors& in, SegmentOptions options) const {
    const std::optional<Groups> plan = use.plan(in[1], options.context);
    options.axis = axis;
    options.out_of_range = use.call_range();
    return segment_reduce(in[0], either(plan, in[1]), options);
  }
};

IndexUse draw_group_use(Random& random, int64_t size) {
  IndexForm form = draw_form(random);
  if (size == 0 && form == IndexForm::offsets) form = IndexForm::plan;
  return {form, draw_range(random, {size}), {size}};
}

Segments draw_segments(Random& random, Size size) {
  Frame frame = draw_frame(random, size);
  const IndexUse use = draw_group_use(random, draw_row_count(random, frame));
  return {frame, use, draw_spelling(random, std::ssize(frame.before), frame.rank())};
}

Value default_fill(Reduce reduce) {
  if (reduce == Reduce::argmax || reduce == Reduce::argmin) return -1;
  return reduce == Reduce::prod ? 1 : reduce == Reduce::logsumexp ? -kInf : 0;
}

Case segment_case(Random& random, Size size, Reduce reduce) {
  Segments segments = draw_segments(random, size);
  const Frame& frame = segments.frame;
  const bool accumulates = reduce <= Reduce::prod;
  const DType dtype = reduce == Reduce::logsumexp         ? draw_float_type(random)
                      : accumulates && random.chance(0.2) ? draw_any_type(random)
                                                          : draw_arithmetic_type(random);
  const bool gives_floats = is_float(dtype) || reduce == Reduce::mean;
  SegmentOptions options{.reduce = reduce};
  if (accumulates && random.chance(0.25)) {
    options.dtype = gives_floats ? draw_float_type(random) : draw_arithmetic_type(random);
  }
  const DType result_type = options.dtype.value_or(reduce >= Reduce::argmax          ? DType::int64
                                                   : is_float(dtype) || !accumulates ? dtype
                                                   : gives_floats ? DType::float64
                                                                  : DType::int64);
  if (random.chance(0.3)) options.fill = draw_scalar(random, result_type);

  Case result;
  result.inputs.push_back(
      draw_input(random, "values",
                 draw_terms(random, dtype, frame.shape(), reduce, result_type, frame.length)));
  result.inputs.push_back(draw_index(random, "ids", {frame.length}, segments.use, false));
  const bool is_raw = segments.use.form == IndexForm::raw;
  if (random.chance(0.7) || (is_raw && segments.use.range == OutOfRange::skip)) {
    options.size = segments.size();
  } else if (is_raw) {
    int64_t largest = -1;
    for (const int64_t id : segments.use.resolve(result.inputs[1].array)) {
      largest = std::max(largest, id);
    }
    segments.use.sizes = {largest + 1};
  }

  const Value fill = options.fill ? value_of(*options.fill) : default_fill(reduce);
  result.name = "segment_reduce reduce=" + text_of(reduce) + text_of("axis", segments.axis) +
                (options.size ? text_of("size", *options.size) : "") +
                (options.fill ? text_of("fill", fill) : "") +
                (options.dtype ? " dtype=" + text_of(*options.dtype) : "");
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    SegmentOptions call_options = options;
    call_options.out = out;
    call_options.context = context;
    return segments.call(in, call_options);
  };
  result.oracle = [=](const Inputs& in) {
    return reduce_into(in[0].array, segments.targets(in[1].array),
                       {.reduce = reduce,
                        .dtype = result_type,
                        .shape = segments.result_shape(),
                        .fill = fill,
                        .axis_stride = count_of(segments.frame.after),
                        .axis_extent = segments.frame.length});
  };
  return result;
}

template <Reduce... kChoices>
Case segment_case_of(Random& random, Size size) {
  return segment_case(random, size, random.pick<Reduce>({kChoices...}));
}

Case segment_gradient_case(Random& random, Size size) {
  const Segments segments = draw_segments(random, size);
  const auto reduce = random.pick<Reduce>({Reduce::sum, Reduce::mean, Reduce::max, Reduce::min});
  const DType dtype = draw_float_type(random);
  const auto flavour = random.pick<Flavour>({Flavour::ordinary, Flavour::ties});

  Case result;
  result.name =
      "gradient of segment_reduce reduce=" + text_of(reduce) + text_of("axis", segments.axis);
  result.inputs.push_back(
      draw_input(random, "values", draw_values(random, dtype, segments.frame.shape(), flavour)));
  result.inputs.push_back(draw_index(random, "ids", {segments.frame.length}, segments.use, false));
  result.inputs.push_back(draw_input(
      random, "upstream", draw_values(random, dtype, segments.result_shape(), Flavour::ordinary)));
  result.takes_out = false;
  result.run = [=](const Tensors& in, const Tensor&, const Context& context) {
    const Tape tape;
    const Tensor reduced =
        segments.call(in, {.reduce = reduce, .size = segments.size(), .context = context});
    return grad({reduced}, {in[0]}, {.upstream = {in[2]}, .context = context})[0];
  };
  result.oracle = [=](const Inputs& in) {
    return shared_upstream(in[0].array, segments.targets(in[1].array), in[2].array, reduce);
  };
  return result;
}

Expected softmax_of(const Array& values, const Places& targets, const Shape& result_shape) {
  const Array peaks = reduce_into(values, targets, {Reduce::max, values.dtype, result_shape}).array;
  Expected expected{values, std::vector<double>(targets.size())};
  std::vector<Value>& terms = expected.array.values;
  for (size_t i = 0; i < targets.size(); ++i) {
    const bool counts = targets[i] >= 0 && peaks.values[targets[i]] != -kInf;
    const Value exponent = counts ? terms[i] - peaks.values[targets[i]] : -kInf;
    terms[i] = std::exp(static_cast<double>(exponent));
    expected.slack[i] = std::isfinite(exponent) ? std::abs(static_cast<double>(exponent)) : 0;
  }
  const Expected totals =
      reduce_into(expected.array, targets, {Reduce::sum, values.dtype, result_shape});
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i] < 0 || totals.array.values[targets[i]] == 0) continue;
    const auto total = static_cast<double>(totals.array.values[targets[i]]);
    const double error = totals.slack[targets[i]] / total +
                         (8 + expected.slack[i]) * accumulator_epsilon(values.dtype);
    terms[i] /= total;
    expected.slack[i] = error * static_cast<double>(terms[i]) + 1e-37;
  }
  return expected;
}

Expected softmax_gradient(Array softmax, const Places& targets, const Array& upstream,
                          const Shape& result_shape) {
  Array products = softmax;
  Array magnitudes = softmax;
  for (size_t i = 0; i < targets.size(); ++i) {
    magnitudes.values[i] = std::abs(products.values[i] *= upstream.values[i]);
  }
  const Reduction summing{Reduce::sum, softmax.dtype, result_shape};
  const Array sums = reduce_into(products, targets, summing).array;
  const Array bounds = reduce_into(magnitudes, targets, summing).array;
  std::vector<double> slack(targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i] < 0) continue;
    // The softmax that the gradient starts from has been rounded, perhaps to a subnormal.
    const double error =
        softmax.dtype == DType::float64 ? 1e-10 : 2 * epsilon_of(softmax.dtype) + 3e-5;
    const Value reach = std::abs(upstream.values[i]) + bounds.values[targets[i]];
    slack[i] = static_cast<double>(
        reach * (error * softmax.values[i] + (softmax.dtype == DType::float16 ? 1e-6 : 0)));
    softmax.values[i] *= upstream.values[i] - sums.values[targets[i]];
  }
  return {softmax, slack};
}

template <bool kOfGradient>
Case softmax_case(Random& random, Size size) {
  const Segments segments = draw_segments(random, size);
  const Shape shape = segments.frame.shape();
  const DType dtype = draw_float_type(random);
  const auto flavour = random.pick<Flavour>({Flavour::ordinary, Flavour::ties,
                                             kOfGradient ? Flavour::positive : Flavour::special,
                                             kOfGradient ? Flavour::ordinary : Flavour::wide});
  Case result;
  result.name = (kOfGradient ? "gradient of segment_softmax" : "segment_softmax") +
                text_of("axis", segments.axis);
  result.inputs.push_back(draw_input(random, "values", draw_values(random, dtype, shape, flavour)));
  result.inputs.push_back(draw_index(random, "ids", {segments.frame.length}, segments.use, false));
  if (kOfGradient) {
    result.inputs.push_back(
        draw_input(random, "upstream", draw_values(random, dtype, shape, Flavour::ordinary)));
  }
  result.takes_out = !kOfGradient;
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    const std::optional<Groups> plan = segments.use.plan(in[1], context);
    const SoftmaxOptions options{segments.size(), segments.axis, segments.use.call_range(), out,
                                 context};
    if (!kOfGradient) return segment_softmax(in[0], either(plan, in[1]), options);
    const Tape tape;
    return grad({segment_softmax(in[0], either(plan, in[1]), options)}, {in[0]},
                {.upstream = {in[2]}, .context = context})[0];
  };
  result.oracle = [=](const Inputs& in) {
    const Places targets = segments.targets(in[1].array);
    const Expected softmax = softmax_of(in[0].array, targets, segments.result_shape());
    return kOfGradient
               ? softmax_gradient(softmax.array, targets, in[2].array, segments.result_shape())
               : softmax;
  };
  return result;
}

enum class Accessor { ids, order, position, offsets, counts };

Places accessor_values(Accessor accessor, const Places& ids, int64_t size) {
  if (accessor == Accessor::ids) return ids;
  Places counts(size);
  Places offsets{0};
  for (const int64_t id : ids) {
    if (id >= 0) ++counts[id];
  }
  for (const int64_t count : counts) offsets.push_back(offsets.back() + count);
  if (accessor == Accessor::counts) return counts;
  if (accessor == Accessor::offsets) return offsets;

  // The last offset is where the skipped positions start.
  Places order(ids.size());
  Places position(ids.size());
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    position[i] = offsets[ids[i] < 0 ? size : ids[i]]++;
    order[position[i]] = i;
  }
  return accessor == Accessor::order ? order : position;
}

Case groups_case(Random& random, Size size) {
  constexpr const char* kNames[] = {"ids", "order", "position", "offsets", "counts"};
  constexpr decltype(&Groups::ids) kMethods[] = {&Groups::ids, &Groups::order, &Groups::position,
                                                 &Groups::offsets, &Groups::counts};
  const int64_t choice = random.between(0, 4);
  const auto method = kMethods[choice];
  const int64_t count = size == Size::large ? random.between(100'000, 400'000)
                                            : draw_length(random, 3000) - random.between(0, 1);
  Frame frame{{}, count, {}};
  IndexUse use = draw_group_use(random, draw_row_count(random, frame));
  if (use.form == IndexForm::raw) use.form = IndexForm::plan;

  Case result;
  result.name = std::string("Groups::") + kNames[choice];
  result.inputs.push_back(draw_index(random, "ids", frame.shape(), use, false));
  result.takes_out = false;
  result.run = [=](const Tensors& in, const Tensor&, const Context& context) {
    return (*use.plan(in[0], context).*method)(context);
  };
  result.oracle = [=](const Inputs& in) {
    const Places values =
        accessor_values(static_cast<Accessor>(choice), use.resolve(in[0].array), use.sizes[0]);
    return Expected{{DType::int64, {std::ssize(values)}, {values.begin(), values.end()}}};
  };
  return result;
}

}  // namespace

std::vector<Family> grouped_families() {
  return {
      {"groups", groups_case, 150, 5},
      {"segment_sum_mean", segment_case_of<Reduce::sum, Reduce::sum, Reduce::mean>, 400, 20},
      {"segment_prod", segment_case_of<Reduce::prod>, 100, 4},
      {"segment_max_min", segment_case_of<Reduce::max, Reduce::min>, 200, 6},
      {"segment_logsumexp", segment_case_of<Reduce::logsumexp>, 100, 4},
      {"segment_argmax_argmin", segment_case_of<Reduce::argmax, Reduce::argmin>, 200, 6},
      {"segment_gradient", segment_gradient_case, 120, 4},
      {"segment_softmax", softmax_case<false>, 250, 8},
      {"segment_softmax_gradient", softmax_case<true>, 100, 4},
  };
}

}  // namespace oarlock::test
