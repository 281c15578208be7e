// `aggregate`, `edge_dot` and `embedding_bag`.

#include <cmath>
#include <utility>

#include "cases.h"
#include "draw_index.h"
#include "oarlock/autograd.h"
#include "oarlock/elementwise.h"
#include "oarlock/indexing.h"

namespace oarlock::test {
namespace {

enum class GraphForm { edges, csr, reversed, sorted, bags };

// The inputs are x, src, dst, then the weight or y if there is one, then any upstream.
struct Aggregation {
  GraphForm form = GraphForm::edges;
  Frame frame{};
  IndexUse src{};
  IndexUse dst{};
  Reduce reduce = Reduce::sum;
  /// Empty if there is no weight.
  Shape weight_shape{};
  Combine combine = Combine::mul;
  Scalar fill = 0;
  std::optional<int64_t> padding_index{};

  bool is_weighted() const { return !weight_shape.empty(); }
  Shape result_shape() const { return frame.with(dst.sizes); }

  Graph graph(const Tensors& in, const Context& context) const {
    if (form == GraphForm::csr) {
      return Graph::from_csr(in[2], in[1], src.sizes[0], {src.range, context});
    }
    if (form == GraphForm::reversed) {
      return Graph(in[2], in[1], dst.sizes[0], {src.sizes[0], src.range, context}).reversed();
    }
    return Graph(in[1], in[2], src.sizes[0], {dst.sizes[0], src.range, context});
  }

  BagOptions bag_options(const Tensors& in, const Tensor& out, const Context& context) const {
    return {reduce, is_weighted() ? in[3] : Tensor(), padding_index, false, src.range, out,
            context};
  }

  Tensor call(const Tensors& in, const Tensor& out, const Context& context) const {
    if (form == GraphForm::bags) {
      const std::optional<Groups> plan = src.plan(in[1], context);
      return embedding_bag(in[0], either(plan, in[1]), in[2], bag_options(in, out, context));
    }
    AggregateOptions options{reduce, is_weighted() ? in[3] : Tensor(), combine, fill, out, context};
    if (form != GraphForm::sorted) return aggregate(in[0], graph(in, context), options);
    const auto [sorted, edges] = graph(in, context).sorted();
    if (is_weighted()) options.weight = gather(options.weight, edges);
    return aggregate(in[0], sorted, options);
  }

  /// For each edge and column, the element of x and of the result; both -1 for an absent edge.
  std::pair<Places, Places> ends(const Inputs& in) const {
    Places from = src.resolve(in[1].array);
    Places to = dst.resolve(in[2].array);
    for (size_t edge = 0; edge < from.size(); ++edge) {
      const bool pads = padding_index && (from[edge] == *padding_index ||
                                          from[edge] == *padding_index + src.sizes[0]);
      if (from[edge] < 0 || to[edge] < 0 || pads) from[edge] = to[edge] = -1;
    }
    return {take_axis_places({}, 0, frame.after, from), take_axis_places({}, 0, frame.after, to)};
  }

  Places weight_places() const {
    Shape aligned = weight_shape;
    aligned.resize(frame.rank(), 1);
    return broadcast_places(aligned, frame.shape());
  }

  /// Extremes are taken of messages that have been rounded to the computing type.
  Array messages(const Inputs& in, const Places& from) const {
    Array terms = take_places(in[0].array, from, frame.shape());
    if (!is_weighted()) return terms;
    const auto joined = [&](auto a, auto b) { return combine == Combine::mul ? a * b : a + b; };
    const Places places = weight_places();
    for (size_t i = 0; i < places.size(); ++i) {
      Value& term = terms.values[i];
      const Value weight = in[3].array.values[places[i]];
      term = reduce < Reduce::max || !is_float(terms.dtype) ? joined(term, weight)
             : terms.dtype == DType::float64
                 ? joined(static_cast<double>(term), static_cast<double>(weight))
                 : joined(static_cast<float>(term), static_cast<float>(weight));
    }
    return terms;
  }
};

/// Half of the frames have heads, of the depths at which the kernels change.
Frame draw_edge_frame(Random& random, Size size) {
  Frame frame = draw_row_frame(random, size);
  if (random.chance(0.5)) return frame;
  const int64_t elements = std::max<int64_t>(count_of(frame.shape()), 2000);
  frame.after = {random.pick({1, 2, 3, 4, 8, 19}), random.pick({1, 2, 3, 5, 8, 16, 21, 130, 2100})};
  frame.length = std::min(frame.length, elements / count_of(frame.after) + 2);
  return frame;
}

Shape draw_weight_shape(Random& random, const Frame& frame) {
  if (random.chance(0.3)) return {};
  Shape shape{frame.length};
  if (random.chance(0.25)) return shape;
  for (const int64_t extent : frame.after) shape.push_back(random.chance(0.7) ? extent : 1);
  if (shape.size() > 2 && random.chance(0.5)) shape.back() = 1;
  return shape;
}

Aggregation draw_aggregation(Random& random, Size size, bool of_bags) {
  Frame frame = draw_edge_frame(random, size);
  const int64_t num_src = draw_row_count(random, frame);
  const int64_t num_dst = std::max<int64_t>(draw_row_count(random, frame), of_bags ? 1 : 0);
  const OutOfRange range = draw_range(random, {num_src, num_dst});
  auto form = of_bags ? GraphForm::bags : static_cast<GraphForm>(random.pick({0, 0, 1, 2, 3}));
  if (form == GraphForm::csr && num_dst == 0) form = GraphForm::edges;
  const bool has_offsets = form == GraphForm::csr || of_bags;
  Aggregation how{
      form,
      frame,
      {of_bags && random.chance(0.3) ? IndexForm::plan : IndexForm::raw, range, {num_src}},
      {has_offsets ? IndexForm::offsets : IndexForm::raw, range, {num_dst}},
      random.pick<Reduce>({Reduce::sum, Reduce::sum, Reduce::mean, Reduce::max, Reduce::min}),
      draw_weight_shape(random, frame)};
  if (of_bags && num_src > 0 && random.chance(0.4)) {
    how.padding_index = random.between(-num_src, num_src - 1);
  }
  if (!of_bags && random.chance(0.25)) how.combine = Combine::add;
  return how;
}

Case edge_inputs(Random& random, const Aggregation& how, DType dtype, Flavour flavour) {
  constexpr const char* kForms[] = {"edges", "csr", "reversed", "sorted", "bags"};
  const Shape edges{how.frame.length};
  Case result;
  result.name = (how.form == GraphForm::bags ? "embedding_bag" : "aggregate") +
                (" reduce=" + text_of(how.reduce)) + text_of("fill", value_of(how.fill)) +
                (how.combine == Combine::add ? " combine=add" : "") +
                (how.padding_index ? text_of("padding_index", *how.padding_index) : "") +
                " graph=" + kForms[static_cast<int>(how.form)];
  result.inputs.push_back(
      draw_input(random, "x", draw_values(random, dtype, how.frame.with(how.src.sizes), flavour)));
  result.inputs.push_back(draw_index(random, "src", edges, how.src, false));
  result.inputs.push_back(draw_index(random, "dst", edges, how.dst, false));
  if (how.is_weighted()) {
    const DType weight_type = size_of(dtype) == 2 && random.chance(0.5) ? DType::float32 : dtype;
    result.inputs.push_back(
        draw_input(random, "weight", draw_values(random, weight_type, how.weight_shape, flavour)));
  }
  return result;
}

Flavour draw_flavour(Random& random, DType dtype) {
  return is_float(dtype) ? random.pick<Flavour>({Flavour::ordinary, Flavour::positive,
                                                 Flavour::ties, Flavour::special})
                         : Flavour::ties;
}

template <bool kOfBags>
Case aggregate_case(Random& random, Size size) {
  Aggregation how = draw_aggregation(random, size, kOfBags);
  const DType dtype = how.reduce != Reduce::mean && random.chance(0.3)
                          ? draw_arithmetic_type(random)
                          : draw_float_type(random);
  if (!kOfBags && random.chance(0.3)) how.fill = draw_scalar(random, dtype);
  Case result = edge_inputs(random, how, dtype, draw_flavour(random, dtype));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return how.call(in, out, context);
  };
  result.oracle = [=](const Inputs& in) {
    const auto [from, to] = how.ends(in);
    return reduce_into(how.messages(in, from), to,
                       {how.reduce, dtype, how.result_shape(), value_of(how.fill)});
  };
  return result;
}

Expected aggregate_gradient(const Aggregation& how, const Inputs& in, bool of_weight) {
  const auto [from, to] = how.ends(in);
  const Expected shares = shared_upstream(how.messages(in, from), to, in.back().array, how.reduce);
  Array terms = shares.array;
  const Places weights = how.is_weighted() ? how.weight_places() : Places();
  for (size_t i = 0; how.combine == Combine::mul && i < weights.size(); ++i) {
    if (from[i] < 0) continue;
    terms.values[i] *= of_weight ? in[0].array.values[from[i]] : in[3].array.values[weights[i]];
  }
  const Array& input = in[of_weight ? 3 : 0].array;
  const Reduction summing{Reduce::sum, input.dtype, input.shape};
  Expected expected = reduce_into(terms, of_weight ? weights : from, summing);
  if (how.reduce == Reduce::sum) return expected;
  // A share is rounded, even where the terms happen to be whole numbers.
  for (Value& term : terms.values) term = std::abs(term);
  const Array magnitudes = reduce_into(terms, of_weight ? weights : from, summing).array;
  for (size_t i = 0; i < expected.slack.size(); ++i) {
    expected.slack[i] +=
        64 * accumulator_epsilon(input.dtype) * static_cast<double>(magnitudes.values[i]);
  }
  return expected;
}

/// The whole table, once the rows have been found to be sorted and unique.
Tensor densified(const SparseRows& sparse, const Tensor& like) {
  const std::vector<int64_t> rows = sparse.rows.to_vector<int64_t>();
  const bool is_valid = std::ranges::adjacent_find(rows, std::greater_equal<>()) == rows.end() &&
                        sparse.height == like.size(0) && sparse.rows.dtype() == DType::int64;
  const Tensor zeros = Tensor::zeros(like.shape(), like.dtype(), {like.device()});
  return is_valid ? scatter(zeros, sparse.rows, sparse.values) : zeros + kNan;
}

template <bool kOfBags>
Case aggregate_gradient_case(Random& random, Size size) {
  const Aggregation how = draw_aggregation(random, size, kOfBags);
  const bool is_sparse = kOfBags && random.chance(0.7);
  const bool of_weight = how.is_weighted() && !is_sparse && random.chance(0.6);
  const DType dtype = draw_float_type(random);
  const auto flavour = random.pick<Flavour>({Flavour::ordinary, Flavour::ties});
  Case result = edge_inputs(random, how, dtype, flavour);
  result.name = (is_sparse   ? "sparse gradient of "
                 : of_weight ? "gradient by weight of "
                             : "gradient by x of ") +
                result.name;
  result.inputs.push_back(
      draw_input(random, "upstream", draw_values(random, dtype, how.result_shape(), flavour)));
  result.takes_out = false;
  result.run = [=](const Tensors& in, const Tensor&, const Context& context) {
    if (is_sparse) {
      return densified(
          embedding_bag_grad(in.back(), in[0], in[1], in[2], how.bag_options(in, {}, context)),
          in[0]);
    }
    const Tape tape;
    return grad({how.call(in, {}, context)}, {in[of_weight ? 3 : 0]},
                {.upstream = {in.back()}, .context = context})[0];
  };
  result.oracle = [=](const Inputs& in) { return aggregate_gradient(how, in, of_weight); };
  return result;
}

Case edge_dot_case(Random& random, Size size) {
  Aggregation how = draw_aggregation(random, size, false);
  if (how.frame.after.empty()) how.frame.after = {1};
  how.weight_shape = {};
  const DType dtype = random.chance(0.2) ? draw_arithmetic_type(random) : draw_float_type(random);
  const Flavour flavour = draw_flavour(random, dtype);
  Case result = edge_inputs(random, how, dtype, flavour);
  result.name = "edge_dot" + result.name.substr(result.name.rfind(' '));
  result.inputs.push_back(
      draw_input(random, "y", draw_values(random, dtype, how.result_shape(), flavour)));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return edge_dot(in[0], in[3], how.graph(in, context), {out, context});
  };
  result.oracle = [=](const Inputs& in) {
    const auto [from, to] = how.ends(in);
    Array terms = take_places(in[0].array, from, how.frame.shape());
    for (size_t i = 0; i < to.size(); ++i) {
      if (to[i] >= 0) terms.values[i] *= in[3].array.values[to[i]];
    }
    Shape shape = terms.shape;
    shape.back() = 1;
    const Places targets = broadcast_places(shape, terms.shape);
    shape.pop_back();
    return reduce_into(terms, targets, {Reduce::sum, dtype, shape});
  };
  return result;
}

}  // namespace

std::vector<Family> edge_families() {
  return {
      {"aggregate", aggregate_case<false>, 450, 14},
      {"aggregate_gradient", aggregate_gradient_case<false>, 300, 8},
      {"edge_dot", edge_dot_case, 200, 5},
      {"embedding_bag", aggregate_case<true>, 120, 3},
      {"embedding_bag_gradient", aggregate_gradient_case<true>, 150, 4},
  };
}

}  // namespace oarlock::test
