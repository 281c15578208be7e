// Plans, `segment_reduce` and `aggregate`.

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
  const bool needs_floats = reduce == Reduce::mean || reduce == Reduce::logsumexp;
  const DType dtype = needs_floats ? draw_float_type(random) : draw_arithmetic_type(random);
  SegmentOptions options{.reduce = reduce};
  if (reduce <= Reduce::prod && random.chance(0.25)) {
    options.dtype = is_float(dtype) ? draw_float_type(random) : draw_arithmetic_type(random);
  }
  const DType result_type = reduce >= Reduce::argmax ? DType::int64 : options.dtype.value_or(dtype);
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

// Each result's upstream goes to all its terms (sum), or is shared among them (mean) or among its
// winners (max and min).
Expected segment_gradient(const Array& values, const Places& targets, const Array& upstream,
                          Reduce reduce) {
  Places receivers = targets;
  if (reduce == Reduce::max || reduce == Reduce::min) {
    const Array best = reduce_into(values, targets, {reduce, values.dtype, upstream.shape}).array;
    for (size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] >= 0 && values.values[i] != best.values[targets[i]]) receivers[i] = -1;
    }
  }
  Places sharers(upstream.values.size());
  for (const int64_t target : receivers) {
    if (target >= 0) ++sharers[target];
  }
  Expected expected{take_places(upstream, receivers, values.shape),
                    std::vector<double>(targets.size())};
  for (size_t i = 0; i < targets.size(); ++i) {
    if (receivers[i] < 0 || reduce == Reduce::sum) continue;
    const Value share = expected.array.values[i] /= sharers[receivers[i]];
    expected.slack[i] = 2 * epsilon_of(values.dtype) * std::abs(static_cast<double>(share));
  }
  return expected;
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
    return segment_gradient(in[0].array, segments.targets(in[1].array), in[2].array, reduce);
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
    return (*use.plan(in[0], context).*method)();
  };
  result.oracle = [=](const Inputs& in) {
    const Places values =
        accessor_values(static_cast<Accessor>(choice), use.resolve(in[0].array), use.sizes[0]);
    return Expected{{DType::int64, {std::ssize(values)}, {values.begin(), values.end()}}};
  };
  return result;
}

enum class GraphForm { edges, csr, reversed, sorted };

// The inputs are x, src, dst, then the weight if there is one, then the upstream of a gradient.
struct Aggregation {
  GraphForm form = GraphForm::edges;
  Frame frame{};
  IndexUse src{};
  IndexUse dst{};
  Reduce reduce = Reduce::sum;
  bool is_weighted = false;
  Scalar fill = 0;

  Graph graph(const Tensors& in, const Context& context) const {
    if (form == GraphForm::csr) {
      return Graph::from_csr(in[2], in[1], src.sizes[0], {src.range, context});
    }
    if (form == GraphForm::reversed) {
      return Graph(in[2], in[1], dst.sizes[0], {src.sizes[0], src.range, context}).reversed();
    }
    return Graph(in[1], in[2], src.sizes[0], {dst.sizes[0], src.range, context});
  }

  Tensor call(const Tensors& in, const Tensor& out, const Context& context) const {
    const Tensor weight = is_weighted ? in[3] : Tensor();
    if (form != GraphForm::sorted) {
      return aggregate(in[0], graph(in, context), {reduce, weight, fill, out, context});
    }
    const auto [sorted, edges] = graph(in, context).sorted();
    return aggregate(in[0], sorted,
                     {reduce, is_weighted ? gather(weight, edges) : weight, fill, out, context});
  }

  /// For each edge and column, the element of x and of the result; both -1 for an absent edge.
  std::pair<Places, Places> ends(const Inputs& in) const {
    Places from = src.resolve(in[1].array);
    Places to = dst.resolve(in[2].array);
    for (size_t edge = 0; edge < from.size(); ++edge) {
      if (from[edge] < 0 || to[edge] < 0) from[edge] = to[edge] = -1;
    }
    return {take_axis_places({}, 0, frame.after, from), take_axis_places({}, 0, frame.after, to)};
  }

  Array weighted(Array messages, const Inputs& in) const {
    const int64_t width = count_of(frame.after);
    for (size_t i = 0; is_weighted && i < messages.values.size(); ++i) {
      messages.values[i] *= in[3].array.values[i / width];
    }
    return messages;
  }
};

Aggregation draw_aggregation(Random& random, Size size) {
  Frame frame = draw_row_frame(random, size);
  const int64_t num_src = draw_row_count(random, frame);
  const int64_t num_dst = draw_row_count(random, frame);
  const OutOfRange range = draw_range(random, {num_src, num_dst});
  auto form = static_cast<GraphForm>(random.pick({0, 0, 1, 2, 3}));
  if (form == GraphForm::csr && num_dst == 0) form = GraphForm::edges;
  return {form,
          frame,
          {IndexForm::raw, range, {num_src}},
          {form == GraphForm::csr ? IndexForm::offsets : IndexForm::raw, range, {num_dst}},
          random.pick<Reduce>({Reduce::sum, Reduce::mean}),
          random.chance(0.6),
          random.chance(0.3) ? draw_scalar(random, DType::float16) : Scalar(0)};
}

Case aggregation_inputs(Random& random, const Aggregation& how, DType dtype, Flavour flavour) {
  constexpr const char* kForms[] = {"edges", "csr", "reversed", "sorted"};
  const Shape edges{how.frame.length};
  Case result;
  result.name = "aggregate reduce=" + text_of(how.reduce) + text_of("fill", value_of(how.fill)) +
                " graph=" + kForms[static_cast<int>(how.form)];
  result.inputs.push_back(
      draw_input(random, "x", draw_values(random, dtype, how.frame.with(how.src.sizes), flavour)));
  result.inputs.push_back(draw_index(random, "src", edges, how.src, false));
  result.inputs.push_back(draw_index(random, "dst", edges, how.dst, false));
  if (how.is_weighted) {
    const DType weight_type = size_of(dtype) == 2 && random.chance(0.5) ? DType::float32 : dtype;
    result.inputs.push_back(
        draw_input(random, "weight", draw_values(random, weight_type, edges, flavour)));
  }
  return result;
}

Case aggregate_case(Random& random, Size size) {
  const Aggregation how = draw_aggregation(random, size);
  const DType dtype = draw_float_type(random);
  const auto flavour =
      random.pick<Flavour>({Flavour::ordinary, Flavour::positive, Flavour::ties, Flavour::special});
  Case result = aggregation_inputs(random, how, dtype, flavour);
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return how.call(in, out, context);
  };
  result.oracle = [=](const Inputs& in) {
    const auto [from, to] = how.ends(in);
    return reduce_into(how.weighted(take_places(in[0].array, from, how.frame.shape()), in), to,
                       {how.reduce, dtype, how.frame.with(how.dst.sizes), value_of(how.fill)});
  };
  return result;
}

Case aggregate_gradient_case(Random& random, Size size) {
  Aggregation how = draw_aggregation(random, size);
  how.reduce = Reduce::sum;
  const bool of_weight = how.is_weighted && random.chance(0.6);
  const DType dtype = draw_float_type(random);
  const auto flavour = random.pick<Flavour>({Flavour::ordinary, Flavour::ties});
  Case result = aggregation_inputs(random, how, dtype, flavour);
  result.name = (of_weight ? "gradient by weight of " : "gradient by x of ") + result.name;
  result.inputs.push_back(draw_input(
      random, "upstream", draw_values(random, dtype, how.frame.with(how.dst.sizes), flavour)));
  result.takes_out = false;
  result.run = [=](const Tensors& in, const Tensor&, const Context& context) {
    const Tape tape;
    return grad({how.call(in, {}, context)}, {in[of_weight ? 3 : 0]},
                {.upstream = {in.back()}, .context = context})[0];
  };
  result.oracle = [=](const Inputs& in) {
    const auto [from, to] = how.ends(in);
    Array terms = take_places(in.back().array, to, how.frame.shape());
    if (!of_weight) {
      return reduce_into(how.weighted(terms, in), from, {Reduce::sum, dtype, in[0].array.shape});
    }
    for (size_t i = 0; i < from.size(); ++i) {
      if (from[i] >= 0) terms.values[i] *= in[0].array.values[from[i]];
    }
    return reduce_into(terms, strided_places({how.frame.length, count_of(how.frame.after)}, {1, 0}),
                       {Reduce::sum, in[3].array.dtype, in[3].array.shape});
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
      {"aggregate", aggregate_case, 300, 12},
      {"aggregate_gradient", aggregate_gradient_case, 120, 5},
  };
}

}  // namespace oarlock::test
