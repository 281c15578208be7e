// Every gradient rule against finite differences, and narrow types against float64.

#include <cmath>
#include <functional>

#include "draw.h"
#include "oracle.h"
#include "support.h"

namespace oarlock::test {
namespace {

using Tensors = std::vector<Tensor>;
using Arrays = std::vector<Array>;
using Function = std::function<Tensors(const Tensors&)>;
using In = const Tensors&;

constexpr double kStep = 0x1p-17;
constexpr Reduce kScatterReductions[] = {Reduce::assign, Reduce::sum, Reduce::mean,
                                         Reduce::prod,   Reduce::max, Reduce::min};

enum class Domain { any_sign, positive, with_zeros };

struct Subject {
  std::string name;
  std::vector<Shape> shapes;
  int order = 2;
  Domain domain = Domain::any_sign;
};

// The magnitudes differ by far more than the step, so no max or relu is at a kink, and every float
// type holds them exactly.
Arrays draw_point(Random& random, const std::vector<Shape>& shapes, Domain domain) {
  const Shape levels = random.permutation(192);
  size_t used = 0;
  Arrays point;
  for (const Shape& shape : shapes) {
    Array array{DType::float64, shape, Values(count_of(shape))};
    for (Value& value : array.values) {
      value = (64 + levels[used++ % levels.size()]) / 128.0L;
      if (domain != Domain::positive && random.chance(0.5)) value = -value;
      if (domain == Domain::with_zeros && random.chance(0.3)) value = 0;
    }
    point.push_back(array);
  }
  return point;
}

double largest_magnitude(const Array& array) {
  double largest = 0;
  for (const Value value : array.values) largest = std::max<double>(largest, std::abs(value));
  return largest;
}

// Maps the inputs of `f`, followed by an upstream for each of its outputs, to their gradients.
Function backward_of(const Function& f, size_t input_count, bool create_graph) {
  return [=](In arguments) {
    const Tensors inputs(arguments.begin(), arguments.begin() + input_count);
    const Tensors upstream(arguments.begin() + input_count, arguments.end());
    const Tape tape;
    return grad(f(inputs), inputs, {.upstream = upstream, .create_graph = create_graph});
  };
}

class Gradients : public OnDevice {
 protected:
  void check(const Subject& subject, const std::function<Tensor(In)>& call) {
    SCOPED_TRACE(subject.name);
    Function f = [&](In in) { return Tensors{call(in)}; };
    Arrays point = draw_point(random_, subject.shapes, subject.domain);
    for (int order = 1; order <= subject.order; ++order) {
      SCOPED_TRACE("order " + std::to_string(order));
      const size_t input_count = point.size();
      append_upstream(f, point);
      const Tensors gradients = backward_of(f, input_count, false)(place(point, DType::float64));
      ASSERT_EQ(gradients.size(), input_count);
      compare_with_differences(f, point, gradients);
      if (order == 1) compare_narrow_types(f, point, gradients);
      f = backward_of(f, input_count, true);
    }
  }

  // The variants of a 1-d index into 4 rows. The last row is never named.
  struct Index {
    std::string name;
    Tensor tensor;
    OutOfRange range = OutOfRange::raise;
    std::optional<Groups> plan{};

    IndexArg arg() const { return plan ? IndexArg(*plan) : IndexArg(tensor); }
  };

  std::vector<Index> indices(bool with_negative) const {
    const Tensor plain = ints({2, 0, 2, 1, 2});
    const Tensor stray = ints({2, -1, 2, 4, 0});
    std::vector<Index> all{
        {"raw", plain},
        {"skip", stray, OutOfRange::skip},
        {.name = "plan", .tensor = {}, .plan = Groups(plain, {.size = 4})},
        {.name = "plan with skip", .tensor = {}, .plan = Groups(stray, {4, OutOfRange::skip})},
        {.name = "offsets", .tensor = {}, .plan = Groups::from_offsets(ints({0, 3, 3, 5, 5}))},
    };
    if (with_negative) all.push_back({"negative", make(DType::int32, {5}, {2, -4, -2, 1, 0})});
    return all;
  }

 private:
  Tensors place(Arrays point, DType dtype, bool is_strided = true) {
    Tensors tensors;
    for (Array& array : point) {
      array.dtype = dtype;
      const bool strides = is_strided && random_.chance(0.5);
      tensors.push_back(tensor_of(array, device(),
                                  strides ? draw_strided_layout(random_, array.shape) : Layout{}));
    }
    return tensors;
  }

  void append_upstream(const Function& f, Arrays& point) {
    std::vector<Shape> shapes;
    for (const Tensor& output : f(place(point, DType::float64))) shapes.push_back(shape_of(output));
    for (const Array& array : draw_point(random_, shapes, Domain::any_sign)) point.push_back(array);
  }

  void compare_with_differences(const Function& f, const Arrays& point, const Tensors& gradients) {
    const Arrays inputs(point.begin(), point.begin() + gradients.size());
    const Tensors centre = place(inputs, DType::float64, false);
    const auto projection = [&](size_t input, size_t element, double step) {
      Array nudged = inputs[input];
      nudged.values[element] += step;
      Tensors arguments = centre;
      arguments[input] = tensor_of(nudged, device());
      Value total = 0;
      size_t upstream = inputs.size();
      for (const Tensor& output : f(arguments)) {
        const Values values = array_of(output).values;
        for (size_t i = 0; i < values.size(); ++i) total += values[i] * point[upstream].values[i];
        ++upstream;
      }
      return total;
    };
    for (size_t input = 0; input < inputs.size(); ++input) {
      SCOPED_TRACE("input " + std::to_string(input));
      Array slopes = inputs[input];
      for (size_t i = 0; i < slopes.values.size(); ++i) {
        slopes.values[i] =
            (projection(input, i, kStep) - projection(input, i, -kStep)) / (2 * kStep);
        expect_true(std::isfinite(slopes.values[i]), "the finite difference is finite");
      }
      expect_close(gradients[input], slopes, 1e-6 * (1 + largest_magnitude(slopes)));
    }
  }

  void compare_narrow_types(const Function& f, const Arrays& point, const Tensors& wide) {
    for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
      const Tensors narrow = backward_of(f, wide.size(), false)(place(point, dtype));
      for (size_t input = 0; input < wide.size(); ++input) {
        const Array expected = array_of(wide[input]);
        expect_true(narrow[input].dtype() == dtype, "the gradient is " + text_of(dtype));
        expect_close(narrow[input], expected,
                     8 * epsilon_of(dtype) * (2 + largest_magnitude(expected)));
      }
    }
  }

  Random random_{1};
};

INSTANTIATE_TEST_SUITE_P(, Gradients, testing::ValuesIn(device_names()), device_label);

// A linear operator has no second derivative of its own, so a square is put after it.
Tensor squared(const Tensor& x) { return x * x; }

TEST_P(Gradients, Gathers) {
  for (const Index& index : indices(true)) {
    for (const int axis : {0, 1}) {
      check({"gather " + index.name + text_of("axis", axis), {{4, 4, 2}}}, [&](In in) {
        return gather(in[0], index.arg(), {.axis = axis, .out_of_range = index.range});
      });
    }
    check({"squared gather " + index.name, {{4}}, 3}, [&](In in) {
      return squared(gather(in[0], index.arg(), {.out_of_range = index.range}));
    });
  }
  for (const OutOfRange range : {OutOfRange::raise, OutOfRange::skip}) {
    const Tensor pairs = ints({3, 2}, {1, 0, -1, 1, 1, 0});
    const Tensor row = ints({1, 2}, {1, -1});
    check({"gather by a matrix", {{2, 3}}},
          [&](In in) { return gather(in[0], pairs, {.axis = -1, .out_of_range = range}); });
    check({"gather_nd", {{3, 2, 2}}}, [&](In in) { return gather_nd(in[0], pairs, {0, range}); });
    check({"batched gather_nd", {{3, 3, 2}}},
          [&](In in) { return gather_nd(in[0], pairs, {1, range}); });
    for (const Shape& shape : {Shape{3, 4}, Shape{1, 4}}) {
      check({"take_along_axis from " + text_of(shape), {shape}},
            [&](In in) { return take_along_axis(in[0], pairs, 1, {range}); });
    }
    check({"take_along_axis by a broadcast index", {{3, 2}}},
          [&](In in) { return take_along_axis(in[0], row, 1, {range}); });
  }
  check({"gather by a scalar", {{3, 2}}}, [&](In in) { return gather(in[0], ints({}, {1})); });
  check({"gather of nothing", {{3, 2}}}, [&](In in) { return gather(in[0], ints({})); });
}

TEST_P(Gradients, Scatters) {
  const Tensor pairs = ints({3, 2}, {1, 0, -1, 1, 1, 0});
  for (const Reduce reduce : kScatterReductions) {
    for (const bool include_self : {true, false}) {
      SCOPED_TRACE(text_of(reduce) + text_of("include_self", include_self));
      const int order = reduce == Reduce::prod ? 1 : 2;
      for (const Index& index : indices(true)) {
        const auto along = [&](int axis) {
          return [&, axis](In in) {
            return scatter(in[0], index.arg(), in[1], {axis, reduce, include_self, index.range});
          };
        };
        check({"scatter " + index.name, {{4, 2}, {5, 2}}, order}, along(0));
        check({"scatter of broadcast updates " + index.name, {{2, 4}, {5}}, order}, along(1));
        if (reduce == Reduce::prod) {
          check({"scatter at zeros " + index.name, {{4, 4}, {5, 4}}, 1, Domain::with_zeros},
                along(0));
        }
      }
      for (const OutOfRange range : {OutOfRange::raise, OutOfRange::skip}) {
        const PutOptions options{reduce, include_self, range};
        check({"scatter_nd", {{3, 2, 2}, {3, 2}}, order},
              [&](In in) { return scatter_nd(in[0], pairs, in[1], options); });
        for (const Shape& updates : {Shape{3, 2}, Shape{3, 1}}) {
          check({"put_along_axis of " + text_of(updates), {{4, 2}, updates}, order},
                [&](In in) { return put_along_axis(in[0], pairs, in[1], 0, options); });
        }
      }
    }
  }
}

TEST_P(Gradients, SegmentReduce) {
  for (const Reduce reduce :
       {Reduce::sum, Reduce::mean, Reduce::prod, Reduce::max, Reduce::min, Reduce::logsumexp}) {
    for (const Index& ids : indices(false)) {
      const std::string name = text_of(reduce) + " " + ids.name;
      const int order = reduce == Reduce::prod ? 1 : 2;
      const auto along = [&](int axis) {
        // The fill is finite, as differences of the default -inf would be NaN.
        return [&, axis](In in) {
          return segment_reduce(in[0], ids.arg(), {reduce, 4, axis, 3, {}, ids.range});
        };
      };
      check({name + " on axis 0", {{5, 2}}, order}, along(0));
      check({name + " on axis 1", {{2, 5, 2}}, order}, along(1));
      if (reduce == Reduce::prod) {
        check({name + " at zeros", {{5, 8}}, 1, Domain::with_zeros}, along(0));
      }
      if (reduce == Reduce::logsumexp) check({name, {{5}}, 3}, along(0));
    }
  }
  check({"sum into float64", {{3, 2}}}, [&](In in) {
    const Tensor total = segment_reduce(in[0], ints({1, 0, 1}), {.dtype = DType::float64});
    return cast(total, in[0].dtype());
  });
}

TEST_P(Gradients, Aggregate) {
  const Tensor src = ints({2, 0, 2, 1, 0, 0});
  const Tensor dst = ints({1, 1, 0, 1, 0, 1});
  const std::pair<std::string, Graph> graphs[] = {
      {"edges", Graph(src, dst, 4, {.num_dst = 3})},
      {"reversed", Graph(dst, src, 3, {.num_dst = 4}).reversed()},
      {"csr", Graph::from_csr(ints({0, 2, 2, 6}), src, 4)},
      {"skip",
       Graph(ints({2, -1, 2, 1, 4, 0}), ints({1, 1, 3, 1, 0, 0}), 4, {3, OutOfRange::skip})},
  };
  for (const auto& named : graphs) {
    const Graph& graph = named.second;
    for (const Reduce reduce : {Reduce::sum, Reduce::mean, Reduce::max}) {
      const std::string name = text_of(reduce) + " " + named.first;
      Combine combine = Combine::mul;
      const auto call = [&](In in) {
        return aggregate(in[0], graph, {reduce, in.size() > 1 ? in[1] : Tensor(), combine, 5});
      };
      check({"weighted " + name, {{4, 2, 2}, {6}}}, call);
      check({"weighted scalars " + name, {{4}, {6}}, 3}, call);
      if (reduce != Reduce::max) check({name, {{4, 3}}}, call);
      if (named.first != "skip") continue;
      check({"heads " + name, {{4, 2, 3}, {6, 2, 1}}}, call);
      check({"repeated weights " + name, {{4, 2, 3}, {6, 1, 3}}}, call);
      combine = Combine::add;
      check({"added " + name, {{4, 3}, {6, 3}}}, [&](In in) { return squared(call(in)); });
    }
    check({"edge_dot " + named.first, {{4, 2, 3}, {3, 2, 3}}},
          [&](In in) { return edge_dot(in[0], in[1], graph); });
  }
}

TEST_P(Gradients, Softmax) {
  for (const Index& index : indices(false)) {
    check({index.name, {{2, 5}}, index.name == "skip" ? 3 : 2},
          [&](In in) { return segment_softmax(in[0], index.arg(), {4, 1, index.range}); });
  }
}

TEST_P(Gradients, SegmentAddmm) {
  const Groups of_ids(ints({0, 0, 2, 2, -1}), {3, OutOfRange::skip});
  for (const Groups& runs : {Groups::from_offsets(ints({0, 2, 2, 3})), of_ids}) {
    check({"squared", {{3, 2}, {4, 3}, {3, 3, 2}}},
          [&](In in) { return squared(segment_addmm(in[0], in[1], in[2], runs)); });
  }
}

TEST_P(Gradients, DenseReductions) {
  const std::pair<std::string, Axes> choices[] = {
      {"all", {}}, {"none", Axes::none()}, {"first", 0}, {"last", -1}, {"outer", {2, 0}}};
  const Shape shape{2, 2, 3};
  for (const auto& axes : choices) {
    for (const bool keepdims : {false, true}) {
      SCOPED_TRACE(axes.first + text_of("keepdims", keepdims));
      const SumOptions summing{axes.second, keepdims};
      const ReduceOptions reducing{axes.second, keepdims};
      check({"sum", {shape}}, [&](In in) { return sum(in[0], summing); });
      check({"mean", {shape}}, [&](In in) { return mean(in[0], summing); });
      for (const Domain domain : {Domain::any_sign, Domain::with_zeros}) {
        check({"prod", {shape}, 2, domain}, [&](In in) { return prod(in[0], summing); });
      }
      check({"max", {shape}}, [&](In in) { return max(in[0], reducing); });
      check({"min", {shape}}, [&](In in) { return min(in[0], reducing); });
      check({"logsumexp", {shape}}, [&](In in) { return logsumexp(in[0], reducing); });
    }
  }
  check({"prod", {{5}}, 3, Domain::with_zeros}, [](In in) { return prod(in[0]); });
  check({"prod of nothing", {{2, 0}}}, [](In in) { return prod(in[0], {.axis = 1}); });
  check({"logsumexp", {{4}}, 3}, [](In in) { return logsumexp(in[0]); });
  check({"mean in float64", {{4}}},
        [](In in) { return cast(mean(in[0], {.dtype = DType::float64}), in[0].dtype()); });
}

TEST_P(Gradients, Addmm) {
  for (const Shape& input : {Shape{2, 4}, Shape{4}, Shape{2, 1}, Shape{}}) {
    for (const double beta : {1.0, -0.5, 0.0}) {
      check({"input " + text_of(input) + text_of("beta", beta), {input, {2, 3}, {3, 4}}},
            [&](In in) { return addmm(in[0], in[1], in[2], {.beta = beta, .alpha = 0.75}); });
    }
  }
  check({"no depth", {{2}, {3, 0}, {0, 2}}}, [](In in) { return addmm(in[0], in[1], in[2]); });
  check({"one operand twice", {{3, 2}}, 3},
        [](In in) { return addmm({}, transpose(in[0]), in[0]); });
}

TEST_P(Gradients, SlicesAndViews) {
  const Shape shape{4, 5};
  check({"slice", {shape}}, [](In in) { return slice(in[0], {1, 0}, {4, 1}, {0, 9}, {{-2, 2}}); });
  check({"slice with a dropped axis", {shape}},
        [](In in) { return slice(in[0], {0}, {-1}, {4}, {.decrease_axes = {0}}); });
  check({"empty slice", {shape}}, [](In in) { return slice(in[0], {0}, {3}, {1}); });
  check({"slice_view", {shape}, 3},
        [](In in) { return squared(slice_view(in[0], {-1}, {-1}, {INT64_MIN}, {-3})); });
  for (const Shape& value : {Shape{4, 2}, Shape{2}, Shape{4, 1}, Shape{}}) {
    check({"slice_assign of " + text_of(value), {shape, value}},
          [](In in) { return slice_assign(in[0], in[1], {1}, {3}, {0}, {.steps = {-2}}); });
  }
  check({"pad", {{2, 3}}}, [](In in) { return pad(in[0], {{1, 0}, {2, 1}}, {.value = 3}); });
  check({"reshape", {{2, 3, 2}}}, [](In in) { return reshape(in[0], {3, -1}); });
  check({"permute", {{2, 3, 4}}}, [](In in) { return permute(in[0], {1, -1, 0}); });
  check({"transpose", {{2, 3, 2}}}, [](In in) { return transpose(in[0], 0, 1); });
  check({"broadcast_to", {{3, 1}}}, [](In in) { return broadcast_to(in[0], {2, 3, 2}); });
  check({"to_device", {{3}}}, [&](In in) { return to_device(to_device(in[0], {}), device()); });
}

TEST_P(Gradients, Elementwise) {
  const std::pair<std::string, decltype(&add)> binaries[] = {
      {"add", add}, {"sub", sub}, {"mul", mul}, {"div", div}};
  for (const auto& binary : binaries) {
    const auto op = binary.second;
    for (const Shape& other : {Shape{2, 3}, Shape{3}, Shape{2, 1, 1}, Shape{}}) {
      check({binary.first + " with " + text_of(other), {{2, 3}, other}},
            [&](In in) { return op(in[0], in[1], {}); });
    }
    check({binary.first + " with numbers", {{3}}, 3},
          [&](In in) { return op(3, op(in[0], 0.25, {}), {}); });
    check({binary.first + " with itself", {{3}}}, [&](In in) { return op(in[0], in[0], {}); });
  }
  check({"negation", {{3}}}, [](In in) { return -in[0]; });
  check({"relu", {{9}}}, [](In in) { return squared(relu(in[0])) + relu(in[0]); });
  check({"exp", {{4}}, 3}, [](In in) { return exp(in[0]); });
  check({"log", {{4}}, 3, Domain::positive}, [](In in) { return log(in[0]); });
  check({"sqrt", {{4}}, 3, Domain::positive}, [](In in) { return sqrt(in[0]); });
  check({"where", {{2, 3}, {3}}}, [](In in) { return where(greater(in[0], in[1]), in[0], in[1]); });
  check({"where with a number", {{2, 3}, {2, 1}}},
        [](In in) { return where(greater(in[0], 0), 2, in[1]); });
}

}  // namespace
}  // namespace oarlock::test
