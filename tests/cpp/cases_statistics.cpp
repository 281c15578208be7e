// Variances, counts and running sums, dense and within groups.

#include <cmath>

#include "cases.h"
#include "draw_index.h"
#include "oarlock/reductions.h"
#include "oarlock/segments.h"

namespace oarlock::test {
namespace {

DType float_result_of(DType dtype) { return is_float(dtype) ? dtype : DType::float64; }

/// Often with a mean that is far larger than the deviations.
Array draw_samples(Random& random, const Shape& shape) {
  const DType dtype = draw_any_type(random);
  Array samples =
      draw_values(random, dtype, shape,
                  random.pick<Flavour>({Flavour::ordinary, Flavour::ties, Flavour::special}));
  if (is_float(dtype) && random.chance(0.5)) {
    for (Value& value : samples.values) value = round_to(value + 0.01 / epsilon_of(dtype), dtype);
  }
  return samples;
}

/// A result with no more terms than `correction` gives `fill`.
Expected variances_of(const Array& terms, const Places& targets, const Shape& shape, Reduce reduce,
                      double correction, Value fill) {
  struct Moments {
    Value count = 0, first = 0, sum = 0, squares = 0;
  };
  std::vector<Moments> moments(count_of(shape));
  const auto for_each_term = [&](auto use) {
    for (size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] >= 0) use(moments[targets[i]], terms.values[i]);
    }
  };
  for_each_term([](Moments& of, Value term) {
    if (of.count++ == 0) of.first = term;
    of.sum += term - of.first;
  });
  for_each_term([](Moments& of, Value term) {
    of.squares += std::pow(term - of.first - of.sum / of.count, 2);
  });
  Expected expected{
      {reduce == Reduce::count ? DType::int64 : float_result_of(terms.dtype), shape, {}}};
  for (const Moments& of : moments) {
    const Value variance = of.squares / (of.count - correction);
    const Value value = of.count <= correction    ? fill
                        : reduce == Reduce::count ? of.count
                        : reduce == Reduce::std   ? std::sqrt(variance)
                                                  : variance;
    expected.array.values.push_back(value);
    const bool is_rounded = reduce != Reduce::count && std::isfinite(value);
    expected.slack.push_back(
        is_rounded ? std::abs(value) * (expected.array.dtype == DType::float64 ? 1e-12 : 1e-6) : 0);
  }
  return expected;
}

Case variance_case(Random& random, Size size) {
  const Frame frame = draw_frame(random, size);
  const auto reduce = random.pick<Reduce>({Reduce::var, Reduce::std});
  const double correction = frame.length > 1 ? random.pick<double>({0, 1}) : 0;
  const int axis = draw_spelling(random, std::ssize(frame.before), frame.rank());

  Case result;
  result.name = (reduce == Reduce::var ? "var" : "std") + text_of("axis", axis) +
                text_of("correction", correction);
  result.inputs.push_back(draw_input(random, "x", draw_samples(random, frame.shape())));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return (reduce == Reduce::var ? var : oarlock::std)(in[0],
                                                        {axis, false, correction, out, context});
  };
  result.oracle = [=](const Inputs& in) {
    return variances_of(in[0].array, broadcast_places(frame.with({1}), frame.shape()),
                        frame.with({}), reduce, correction, kNan);
  };
  return result;
}

struct Grouped {
  Grouped(Random& random, Size size) : frame(draw_frame(random, size)) {
    const int64_t groups = draw_row_count(random, frame);
    use = {random.pick<IndexForm>({IndexForm::raw, IndexForm::plan}),
           draw_range(random, {groups}),
           {groups}};
    axis = draw_spelling(random, std::ssize(frame.before), frame.rank());
  }

  Places targets(const Array& ids) const {
    return take_axis_places(frame.before, use.sizes[0], frame.after, use.resolve(ids));
  }

  Frame frame;
  IndexUse use;
  int axis;
};

Case segment_variance_case(Random& random, Size size) {
  const Grouped grouped(random, size);
  const auto reduce = random.pick<Reduce>({Reduce::var, Reduce::std, Reduce::count});
  const double correction = reduce == Reduce::count ? 0 : random.pick<double>({0, 1, 1.5});
  const int64_t fill = random.pick({0, 7});

  Case result;
  result.name = std::string("segment_reduce reduce=") + kReduceNames[static_cast<int>(reduce)] +
                text_of("axis", grouped.axis) + text_of("correction", correction) +
                text_of("fill", fill);
  result.inputs.push_back(
      draw_input(random, "values", draw_samples(random, grouped.frame.shape())));
  result.inputs.push_back(draw_index(random, "ids", {grouped.frame.length}, grouped.use, false));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    const std::optional<Groups> plan = grouped.use.plan(in[1], context);
    return segment_reduce(in[0], either(plan, in[1]),
                          {reduce,
                           grouped.use.sizes[0],
                           grouped.axis,
                           fill,
                           {},
                           grouped.use.call_range(),
                           out,
                           context,
                           correction});
  };
  result.oracle = [=](const Inputs& in) {
    return variances_of(in[0].array, grouped.targets(in[1].array),
                        grouped.frame.with(grouped.use.sizes), reduce, correction, fill);
  };
  return result;
}

Case cumsum_case(Random& random, Size size) {
  const Grouped grouped(random, size);
  const bool reverse = random.chance(0.3);
  const auto flavour = random.pick<Flavour>({Flavour::ordinary, Flavour::ties, Flavour::special});

  Case result;
  result.name = "segment_cumsum" + text_of("axis", grouped.axis) + text_of("reverse", reverse);
  result.inputs.push_back(
      draw_input(random, "values",
                 draw_values(random, draw_any_type(random), grouped.frame.shape(), flavour)));
  result.inputs.push_back(draw_index(random, "ids", {grouped.frame.length}, grouped.use, false));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    const std::optional<Groups> plan = grouped.use.plan(in[1], context);
    return segment_cumsum(
        in[0], either(plan, in[1]),
        {grouped.use.sizes[0], grouped.axis, reverse, grouped.use.call_range(), out, context});
  };
  result.oracle = [=](const Inputs& in) {
    const Array& terms = in[0].array;
    const Places targets = grouped.targets(in[1].array);
    Expected expected{{is_float(terms.dtype) ? terms.dtype : DType::int64, terms.shape,
                       std::vector<Value>(targets.size())},
                      std::vector<double>(targets.size())};
    std::vector<std::pair<Value, Value>> totals(count_of(grouped.frame.with(grouped.use.sizes)));
    for (size_t step = 0; step < targets.size(); ++step) {
      const size_t i = reverse ? targets.size() - 1 - step : step;
      if (targets[i] < 0) continue;
      auto& [sum, magnitude] = totals[targets[i]];
      expected.array.values[i] = sum += terms.values[i];
      magnitude += std::abs(terms.values[i]);
      if (is_float(terms.dtype) && std::isfinite(magnitude)) expected.slack[i] = 1e-12 * magnitude;
    }
    return expected;
  };
  return result;
}

}  // namespace

std::vector<Family> statistics_families() {
  return {
      {"var_std", variance_case, 150, 6},
      {"segment_var_std_count", segment_variance_case, 200, 6},
      {"segment_cumsum", cumsum_case, 150, 4},
  };
}

}  // namespace oarlock::test
