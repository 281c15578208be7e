// Elementwise operators and `addmm`.

#include <cmath>
#include <utility>

#include "cases.h"
#include "oarlock/addmm.h"
#include "oarlock/autograd.h"
#include "oarlock/elementwise.h"

namespace oarlock::test {
namespace {

Array broadcast(const Array& array, const Shape& shape) {
  return take_places(array, broadcast_places(array.shape, shape), shape);
}

Shape broadcast_shape(const Inputs& inputs) {
  Shape shape;
  for (const Input& input : inputs) {
    const Shape& own = input.array.shape;
    if (own.size() > shape.size()) shape = join(Shape(own.size() - shape.size(), 1), shape);
    for (size_t i = 0; i < own.size(); ++i) {
      if (own[i] != 1) shape[shape.size() - own.size() + i] = own[i];
    }
  }
  return shape;
}

enum class Binary { add, sub, mul, div, equal, greater, where };

// Rounding a double again is harmless for these operators, as it is over twice as precise.
Value apply(Binary op, Value a, Value b, DType dtype) {
  if (op == Binary::equal) return a == b;
  if (op == Binary::greater) return a > b;
  if (is_float(dtype)) {
    const auto x = static_cast<double>(a);
    const auto y = static_cast<double>(b);
    return op == Binary::add   ? x + y
           : op == Binary::sub ? x - y
           : op == Binary::mul ? x * y
                               : x / y;
  }
  const auto x = static_cast<uint64_t>(static_cast<int64_t>(a));
  const auto y = static_cast<uint64_t>(static_cast<int64_t>(b));
  return wrap_to(op == Binary::add ? x + y : op == Binary::sub ? x - y : x * y, dtype);
}

Term term_of(Scalar number) {
  return number.is_integer() ? Term(number.integer()) : Term(number.real());
}

Case binary_case(Random& random, Size size) {
  constexpr const char* kNames[] = {"add", "sub", "mul", "div", "equal", "greater", "where"};
  const auto op = static_cast<Binary>(random.between(0, 6));
  const DType dtype = op < Binary::div    ? draw_arithmetic_type(random)
                      : op == Binary::div ? draw_float_type(random)
                                          : draw_any_type(random);
  const Shape full = draw_shape(random, size);
  // The operand, if any, that is a number. The other is then the first input.
  const int64_t number_side = random.pick({-1, -1, -1, -1, 0, 1});
  const Scalar number = draw_scalar(random, dtype);
  const auto flavour = static_cast<Flavour>(random.between(0, 4));

  Case result;
  result.name = kNames[std::to_underlying(op)];
  for (const int side : {0, 1}) {
    const char* name = side == 0 ? "a" : "b";
    if (side == number_side) {
      result.name += text_of(name, value_of(number));
    } else {
      const Shape shape = draw_broadcastable(random, full);
      result.inputs.push_back(draw_input(random, name, draw_values(random, dtype, shape, flavour)));
    }
  }
  if (op == Binary::where) {
    const Shape shape = draw_broadcastable(random, full);
    result.inputs.push_back(
        draw_input(random, "condition", draw_values(random, DType::boolean, shape)));
  }

  const size_t b_input = number_side == 0 ? 0 : 1;
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    constexpr decltype(&add) kCalls[] = {add, sub, mul, div, equal, greater};
    const Term a = number_side == 0 ? term_of(number) : Term(in[0]);
    const Term b = number_side == 1 ? term_of(number) : Term(in[b_input]);
    if (op == Binary::where) return where(in.back(), a, b, {out, context});
    return kCalls[std::to_underlying(op)](a, b, {out, context});
  };
  result.oracle = [=](const Inputs& in) {
    const Shape shape = broadcast_shape(in);
    const Array constant{dtype, {}, {value_of(number)}};
    Expected expected{broadcast(number_side == 0 ? constant : in[0].array, shape)};
    const Array b = broadcast(number_side == 1 ? constant : in[b_input].array, shape);
    std::vector<Value>& values = expected.array.values;
    if (op == Binary::where) {
      const Array condition = broadcast(in.back().array, shape);
      for (size_t i = 0; i < values.size(); ++i) {
        if (condition.values[i] == 0) values[i] = b.values[i];
      }
      return expected;
    }
    for (size_t i = 0; i < values.size(); ++i) values[i] = apply(op, values[i], b.values[i], dtype);
    if (op >= Binary::equal) expected.array.dtype = DType::boolean;
    expected.slack.resize(values.size());
    return expected;
  };
  return result;
}

struct Unary {
  const char* name;
  decltype(&relu) call;
  double (*truth)(double);
  double ulps;
};

constexpr Unary kUnaries[] = {
    {"relu", relu, [](double x) { return x < 0 ? 0 : x; }, 0},
    {"sqrt", sqrt, [](double x) { return std::sqrt(x); }, 0},
    {"exp", exp, [](double x) { return std::exp(x); }, 4},
    {"log", log, [](double x) { return std::log(x); }, 4},
};

Case unary_case(Random& random, Size size) {
  const Unary unary = kUnaries[random.between(0, 3)];
  const DType dtype = draw_float_type(random);
  const Shape shape = draw_shape(random, size);
  Case result;
  result.name = unary.name;
  result.inputs.push_back(draw_input(random, "x", draw_values(random, dtype, shape)));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return unary.call(in[0], {out, context});
  };
  result.oracle = [=](const Inputs& in) {
    // Subnormal results may be flushed to zero.
    const double smallest_normal = dtype == DType::float64 ? 0x1p-1022 : 0x1p-126;
    Expected expected{in[0].array};
    for (Value& value : expected.array.values) {
      const double truth = unary.truth(static_cast<double>(value));
      value = truth;
      expected.slack.push_back(unary.ulps * accumulator_epsilon(dtype) * std::abs(truth) +
                               smallest_normal);
    }
    return expected;
  };
  return result;
}

Case cast_case(Random& random, Size size) {
  const auto from = static_cast<DType>(random.between(0, 9));
  const auto to = static_cast<DType>(random.between(0, 9));
  const Shape shape = draw_shape(random, size);
  Case result;
  result.name = "cast dtype=" + text_of(to);
  result.inputs.push_back(draw_input(random, "x", draw_values(random, from, shape)));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return cast(in[0], to, {out, context});
  };
  result.oracle = [=](const Inputs& in) {
    Expected expected{{to, shape, in[0].array.values}};
    for (Value& value : expected.array.values) value = round_to(value, to);
    return expected;
  };
  return result;
}

// M, N and K.
Shape draw_product_extents(Random& random, Size size) {
  Shape extents(3);
  if (size == Size::small) {
    const bool is_tiny = random.chance(0.4);
    for (int64_t& extent : extents) {
      extent = is_tiny ? random.between(0, 5) : random.pick({1, 2, 3, 7, 8, 16, 17, 33, 64, 100});
    }
    return extents;
  }
  switch (random.between(0, 4)) {
    case 0:
      return {random.pick({255, 300, 602}), random.pick({257, 384, 600}),
              random.pick({256, 300, 601})};
    case 1:
      extents = {random.pick({1, 2, 5, 16}), random.between(300, 700), random.between(300, 700)};
      break;
    default:
      extents = {0, random.pick({1, 2, 3, 8, 17, 64}), random.pick({1, 4, 7, 16, 33, 128})};
      extents[0] = 250'000 / (extents[1] + extents[2]);
  }
  random.shuffle(extents);
  return extents;
}

Expected addmm_truth(const Inputs& in, double alpha, double beta, bool is_exact) {
  const std::vector<double> x(in[0].array.values.begin(), in[0].array.values.end());
  const std::vector<double> y(in[1].array.values.begin(), in[1].array.values.end());
  const DType dtype = in[0].array.dtype;
  const int64_t rows = in[0].array.shape[0];
  const int64_t depth = in[0].array.shape[1];
  const int64_t columns = in[1].array.shape[1];
  const bool adds_input = in.size() == 3 && beta != 0;
  const Shape shape{rows, columns};
  Expected expected{broadcast(adds_input ? in[2].array : Array{dtype, {}, {0}}, shape),
                    std::vector<double>(rows * columns)};

  // The bound of a sum in any order, for the library's arithmetic and for the oracle's.
  const double tolerance = is_exact ? 0 : (depth + 8) * (accumulator_epsilon(dtype) + 0x1p-52) / 2;
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<double> totals(columns);
    std::vector<double> magnitudes(columns);
    for (int64_t k = 0; k < depth; ++k) {
      const double factor = x[row * depth + k];
      for (int64_t column = 0; column < columns; ++column) {
        const double term = factor * y[k * columns + column];
        totals[column] += term;
        magnitudes[column] += std::abs(term);
      }
    }
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t place = row * columns + column;
      const double added = beta * static_cast<double>(expected.array.values[place]);
      expected.array.values[place] = added + alpha * totals[column];
      expected.slack[place] = tolerance * (std::abs(added) + std::abs(alpha) * magnitudes[column]);
    }
  }
  return expected;
}

Case addmm_case(Random& random, Size size) {
  const Shape extents = draw_product_extents(random, size);
  const int64_t rows = extents[0];
  const int64_t columns = extents[1];
  const int64_t depth = extents[2];
  const DType dtype = draw_float_type(random);
  const auto flavour = random.pick<Flavour>(
      {Flavour::ordinary, Flavour::positive, Flavour::ties, Flavour::ties, Flavour::special});
  // With small whole numbers and these factors nothing rounds but the result, however long K is.
  const bool is_exact = flavour == Flavour::ties;
  const double odd_factor = is_exact ? 0.25 : 0.1;
  const auto alpha = random.pick<double>({1, 1, -2, odd_factor, is_exact ? 0.0 : 3.0});
  const auto beta = random.pick<double>({1, 1, 0, -3, odd_factor});

  Case result;
  result.name = "addmm" + text_of("alpha", alpha) + text_of("beta", beta);
  result.is_matrix_product = true;
  result.inputs.push_back(
      draw_input(random, "x", draw_values(random, dtype, {rows, depth}, flavour)));
  result.inputs.push_back(
      draw_input(random, "y", draw_values(random, dtype, {depth, columns}, flavour)));
  for (Input& operand : result.inputs) {
    if (operand.layout.steps.empty() && random.chance(0.3)) operand.layout.order = {1, 0};
  }
  if (random.chance(0.8)) {
    const auto shape = random.pick<Shape>(
        {{rows, columns}, {rows, columns}, {columns}, {columns}, {1, columns}, {rows, 1}, {1}, {}});
    Array input = draw_values(random, dtype, shape, flavour);
    if (beta == 0) input.values.assign(input.values.size(), kNan);
    result.inputs.push_back(draw_input(random, "input", std::move(input)));
  }
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return addmm(in.size() == 3 ? in[2] : Tensor(), in[0], in[1], {beta, alpha, out, context});
  };
  result.oracle = [=](const Inputs& in) { return addmm_truth(in, alpha, beta, is_exact); };
  return result;
}

/// With small whole numbers nothing rounds but the result.
Case batched_addmm_case(Random& random, Size size) {
  const auto extent = [&] {
    return size == Size::large ? random.between(20, 60) : random.pick({0, 1, 2, 3, 4, 5, 17});
  };
  const Shape batch = random.pick<Shape>({{3}, {1}, {0}, {2, 5}, {40}});
  const int64_t rows = extent(), depth = extent(), columns = extent();
  const bool x_is_whole = random.chance(0.5);
  const Shape x_batch = x_is_whole ? batch : draw_broadcastable(random, batch);
  const Shape y_batch = x_is_whole ? draw_broadcastable(random, batch) : batch;
  const Shape shape = join(batch, {rows, columns});
  const DType dtype = draw_float_type(random);
  const auto alpha = random.pick<double>({1, 1, -2}), beta = random.pick<double>({1, 0.5});
  const auto draw = [&](const char* name, const Shape& own) {
    return draw_input(random, name, draw_values(random, dtype, own, Flavour::ties));
  };

  Case result;
  result.name = "addmm" + text_of("alpha", alpha) + text_of("beta", beta);
  result.is_matrix_product = true;
  result.inputs = {draw("x", join(x_batch, {rows, depth})),
                   draw("y", join(y_batch, {depth, columns}))};
  if (random.chance(0.5)) result.inputs.push_back(draw("input", draw_broadcastable(random, shape)));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return addmm(in.size() == 3 ? in[2] : Tensor(), in[0], in[1], {beta, alpha, out, context});
  };
  result.oracle = [=](const Inputs& in) {
    const Places left = broadcast_places(x_batch, batch), right = broadcast_places(y_batch, batch);
    const Places added = in.size() == 3 ? broadcast_places(in[2].array.shape, shape) : Places();
    Expected expected{{dtype, shape, {}}, std::vector<double>(count_of(shape))};
    for (int64_t i = 0; i < count_of(shape); ++i) {
      const int64_t member = i / (rows * columns);
      Value sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += in[0].array.values[(left[member] * rows + i / columns % rows) * depth + k] *
               in[1].array.values[(right[member] * depth + k) * columns + i % columns];
      }
      expected.array.values.push_back(alpha * sum +
                                      (in.size() == 3 ? beta * in[2].array.values[added[i]] : 0));
    }
    return expected;
  };
  return result;
}

// The inputs are x, y, offsets, upstream, and perhaps the bias. Each result is a sum of products.
Expected segment_addmm_truth(const Inputs& in, int of_input) {
  const Array &x = in[0].array, &y = in[1].array, &upstream = in[3].array;
  const int64_t depth = y.shape[1];
  const int64_t columns = y.shape[2];
  const Shape shape = of_input < 0 ? upstream.shape : in[of_input].array.shape;
  Expected expected{{x.dtype, shape, std::vector<Value>(count_of(shape))},
                    std::vector<double>(count_of(shape))};
  const double error =
      static_cast<double>(x.shape[0] + depth + columns + 2) * accumulator_epsilon(x.dtype);
  const auto add = [&](int64_t place, Value term) {
    expected.array.values[place] += term;
    expected.slack[place] += error * std::abs(static_cast<double>(term));
  };
  const Places biases =
      in.size() > 4 ? broadcast_places(in[4].array.shape, {y.shape[0], columns}) : Places();
  const std::vector<Value>& offsets = in[2].array.values;
  for (int64_t g = 0; g < y.shape[0]; ++g) {
    for (auto row = static_cast<int64_t>(offsets[g]); row < offsets[g + 1]; ++row) {
      for (int64_t c = 0, at = row * columns; c < columns; ++c, ++at) {
        if (of_input < 0 && in.size() > 4) add(at, in[4].array.values[biases[g * columns + c]]);
        if (of_input == 4) add(biases[g * columns + c], upstream.values[at]);
        for (int64_t k = 0; k < depth; ++k) {
          const int64_t left = row * depth + k;
          const int64_t right = (g * depth + k) * columns + c;
          if (of_input < 0) add(at, x.values[left] * y.values[right]);
          if (of_input == 0) add(left, upstream.values[at] * y.values[right]);
          if (of_input == 1) add(right, upstream.values[at] * x.values[left]);
        }
      }
    }
  }
  return expected;
}

Case segment_addmm_case(Random& random, Size size) {
  const bool is_large = size == Size::large;
  const int64_t runs = random.pick({0, 1, 2, 5, 40});
  const int64_t rows = is_large ? random.between(1000, 4000) : random.between(0, 60);
  const int64_t depth = is_large ? random.between(20, 70) : random.pick({0, 1, 3, 17});
  const int64_t columns = is_large ? random.between(20, 70) : random.pick({0, 1, 4, 35});
  const DType dtype = draw_float_type(random);
  Array offsets{random.pick<DType>({DType::int32, DType::int64}), {runs + 1}, {0}};
  for (int64_t g = 0; g < runs; ++g)
    offsets.values.push_back(std::min(rows, random.between(0, rows * 5 / 4)));
  std::ranges::sort(offsets.values);
  const auto draw = [&](const char* name, const Shape& shape) {
    return draw_input(random, name, draw_values(random, dtype, shape, Flavour::ordinary));
  };

  Case result;
  result.inputs = {draw("x", {rows, depth}), draw("y", {runs, depth, columns}),
                   draw_input(random, "offsets", offsets, false),
                   draw("upstream", {rows, columns})};
  const bool has_bias = random.chance(0.7);
  if (has_bias) result.inputs.push_back(draw("input", draw_broadcastable(random, {runs, columns})));
  const int of_input = random.pick<int>({-1, -1, 0, 1, has_bias ? 4 : 1});
  result.name = (of_input < 0 ? "" : "gradient by " + result.inputs[of_input].name + " of ") +
                "segment_addmm";
  result.is_matrix_product = true;
  result.takes_out = of_input < 0;
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    const auto product = [&] {
      return segment_addmm(has_bias ? in[4] : Tensor(), in[0], in[1], in[2], {out, context});
    };
    if (of_input < 0) return product();
    const Tape tape;
    return grad({product()}, {in[of_input]}, {.upstream = {in[3]}, .context = context})[0];
  };
  result.oracle = [=](const Inputs& in) { return segment_addmm_truth(in, of_input); };
  return result;
}

}  // namespace

std::vector<Family> arithmetic_families() {
  return {
      {"binary", binary_case, 350, 5},
      {"unary", unary_case, 120, 3},
      {"cast", cast_case, 400, 4},
      {"addmm", addmm_case, 350, 20},
      {"addmm_batched", batched_addmm_case, 240, 3},
      {"segment_addmm", segment_addmm_case, 250, 5},
  };
}

}  // namespace oarlock::test
