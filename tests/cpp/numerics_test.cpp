// Conversions, elementary functions and reductions at the limits of their types.

#include <cmath>
#include <cstring>
#include <numeric>

#include "support.h"

namespace oarlock::test {
namespace {

OARLOCK_SUITE_ON_EVERY_DEVICE(Numerics);

constexpr DType kHalfTypes[] = {DType::float16, DType::bfloat16};

Value value_of_bits(int bits, DType dtype) {
  const auto pattern = static_cast<uint16_t>(bits);
  uint8_t bytes[2];
  std::memcpy(bytes, &pattern, sizeof pattern);
  return load(bytes, dtype);
}

TEST_P(Numerics, EverySixteenBitValueWidensAndNarrowsExactly) {
  std::vector<uint16_t> patterns(1 << 16);
  for (int bits = 0; bits < 1 << 16; ++bits) patterns[bits] = bits;
  for (const DType half : kHalfTypes) {
    Values values;
    for (const int bits : patterns) values.push_back(value_of_bits(bits, half));
    const Tensor narrow = to_device(Tensor::wrap(patterns.data(), half, {1 << 16}), device());
    const Tensor own_groups = counting({1 << 16}, DType::int32);
    on_every_simd_target([&] {
      for (const DType wide : {DType::float32, DType::float64}) {
        const Tensor widened = cast(narrow, wide);
        expect_vector(widened, values);
        expect_vector(cast(widened, half), values);
      }
      // Kernels that widen at the load and narrow at the store may do so by another route.
      expect_vector(mul(narrow, 1), values);
      expect_vector(segment_reduce(narrow, own_groups), values);
      expect_tensor(segment_reduce(reshape(narrow, {1, -1}), ints({0})), {1, 1 << 16}, values);
    });
  }
}

TEST_P(Numerics, NarrowingRoundsOnceToNearestEven) {
  for (const DType half : kHalfTypes) {
    for (const DType wide : {DType::float32, DType::float64}) {
      const auto neighbour = [&](Value value, double towards) -> Value {
        if (wide == DType::float64) return std::nextafter(static_cast<double>(value), towards);
        return std::nextafter(static_cast<float>(value), static_cast<float>(towards));
      };
      // Each tie, and the wide numbers next to it. A float64 one that went through float32 would
      // land on the tie, and then round the wrong way.
      Values inputs;
      Values expected;
      for (int bits = 0; std::isfinite(value_of_bits(bits, half)); ++bits) {
        const Value low = value_of_bits(bits, half);
        const Value high = value_of_bits(bits + 1, half);
        const Value gap = std::isinf(high) ? low - value_of_bits(bits - 1, half) : high - low;
        const Value tie = low + gap / 2;
        for (const int sign : {1, -1}) {
          inputs.insert(inputs.end(),
                        {sign * neighbour(tie, 0), sign * tie, sign * neighbour(tie, kInf)});
          expected.insert(expected.end(),
                          {sign * low, sign * (bits % 2 == 0 ? low : high), sign * high});
        }
      }
      const Tensor x = make(wide, {std::ssize(inputs)}, inputs);
      on_every_simd_target([&] { expect_vector(cast(x, half), expected); });
    }
  }
}

TEST_P(Numerics, ANanWithALowOrFullPayloadStaysNan) {
  std::vector<uint32_t> patterns;
  for (int i = 0; i < 9; ++i) {
    patterns.insert(patterns.end(), {0x7f800001, 0xff800001, 0x7fffffff, 0xffffffff});
  }
  const Tensor x = to_device(Tensor::wrap(patterns.data(), DType::float32, {36}), device());
  on_every_simd_target([&] {
    for (const DType half : kHalfTypes) expect_vector(cast(x, half), Values(36, kNan));
  });
}

TEST_P(Numerics, FloatsTruncateAndSaturateIntoIntegers) {
  on_every_simd_target([&] {
    for (const DType dtype : {DType::float32, DType::float64}) {
      const Tensor x = make(dtype, {7}, {1.75, -1.75, 300, kNan, kInf, -kInf, 0x1p63});
      expect_vector(cast(x, DType::int64), {1, -1, 300, 0, INT64_MAX, INT64_MIN, INT64_MAX});
      expect_vector(cast(x, DType::int32), {1, -1, 300, 0, -1, 0, -1});
      expect_vector(cast(x, DType::uint8), {1, 255, 44, 0, 255, 0, 255});
      expect_vector(cast(x, DType::boolean), Values(7, 1));
    }
  });
}

// The values repeat, so that each meets both the vector loop and its tail.
void expect_function(decltype(&exp) function, double (*truth)(double), DType dtype,
                     const Values& points, Device device) {
  Array x{dtype, {std::ssize(points) * 5}, {}};
  for (int64_t i = 0; i < x.shape[0]; ++i) {
    x.values.push_back(round_to(points[i % points.size()], dtype));
  }
  const Values actual = array_of(function(tensor_of(x, device), {})).values;
  const double smallest_normal = dtype == DType::float64 ? 0x1p-1022 : 0x1p-126;
  for (size_t i = 0; i < actual.size(); ++i) {
    const Value expected = round_to(truth(static_cast<double>(x.values[i])), dtype);
    const bool is_exact = expected == 0 || expected == 1 || std::isinf(expected);
    const Value slack = (size_of(dtype) == 2 ? 1 : 4) * epsilon_of(dtype) * std::abs(expected);
    expect_true(std::isnan(expected) ? std::isnan(actual[i])
                : is_exact           ? actual[i] == expected
                                     : std::abs(actual[i] - expected) <= slack + smallest_normal,
                text_of(dtype) + " at " + text_of(x.values[i]) + " gives " + text_of(expected) +
                    "; it gives " + text_of(actual[i]));
  }
}

TEST_P(Numerics, ExpLogAndSqrtAtSpecialValues) {
  const Values exponents{0,    -0.0, 1,    kNan,  kInf, -kInf, 1e-30, 11,  12,
                         -17,  88.5, 89,   -87,   -100, -110,  709.5, 710, -708,
                         -740, -750, 1e10, -1e10, 3e38, -3e38, 1e300};
  const Values arguments{0,         -0.0,  1,     -1,      kNan,     kInf,     -kInf,
                         2,         1.001, 0.999, 0x1p-24, 0x1p-126, 0x1p-140, 0x1p-1022,
                         0x1p-1060, 65504, 3e38,  1.7e308, -1e-30};
  on_every_simd_target([&] {
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
      expect_function(exp, [](double x) { return std::exp(x); }, dtype, exponents, device());
      expect_function(log, [](double x) { return std::log(x); }, dtype, arguments, device());
      expect_function(sqrt, [](double x) { return std::sqrt(x); }, dtype, arguments, device());
    }
  });
}

TEST_P(Numerics, LogsumexpNeitherOverflowsNorInventsNan) {
  const Tensor x = floats({5, 2}, {1000, 1000, -1000, -1000, kInf, kInf, kInf, -kInf, kInf, kNan});
  const Array expected{.shape = {5},
                       .values = {1000 + std::log(2.0), -1000 + std::log(2.0), kInf, kInf, kNan}};
  const Groups pairs = Groups::from_offsets(ints({0, 2, 4, 6, 8, 10}));
  on_every_simd_target([&] {
    expect_close(logsumexp(x, {.axis = 1}), expected, 1e-4);
    expect_close(segment_reduce(reshape(x, {-1}), pairs, {.reduce = Reduce::logsumexp}), expected,
                 1e-4);
  });
}

/// The largest power of two in each type that has a wide range, if the device takes that type.
std::vector<std::pair<DType, Value>> largest_powers(Device device) {
  std::vector<std::pair<DType, Value>> powers;
  for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
    try {
      tensor_of({dtype, {1}, {0}}, device);
    } catch (const UnsupportedError&) {
      continue;
    }
    powers.emplace_back(dtype, dtype == DType::float64 ? 0x1p1023 : 0x1p127);
  }
  return powers;
}

/// The rows of `x` reduced into one, by each operator that can.
std::vector<Tensor> reductions_of_rows(const Tensor& x, Reduce reduce) {
  const int64_t count = x.shape()[0];
  const auto integers = [&](const Values& values) {
    return tensor_of({DType::int64, {std::ssize(values)}, values}, x.device());
  };
  const auto dense = reduce == Reduce::sum ? sum : reduce == Reduce::mean ? mean : prod;
  const Tensor zeros = integers(Values(count, 0));
  const Tensor columns = Tensor::empty({x.shape()[1], count}, x.dtype(), {x.device()});
  cast(permute(x, {1, 0}), x.dtype(), {.out = columns});
  std::vector results{dense(x, {.axis = 0}), dense(columns, {.axis = 1}),
                      segment_reduce(x, zeros, {.reduce = reduce}),
                      segment_reduce(x, Groups(zeros), {.reduce = reduce}),
                      scatter(slice(x, {0}, {0}, {1}), integers(Values(count - 1, 0)),
                              slice(x, {0}, {1}, {count}), {.reduce = reduce})};
  if (reduce == Reduce::prod) return results;
  Values rows(count);
  std::ranges::iota(rows, 0);
  const Graph graph(integers(rows), zeros, count, {1});
  const Tensor halved = x * 0.5;
  const Tensor twos = Tensor::full({count}, 2, x.dtype(), {x.device()});
  results.insert(
      results.end(),
      {aggregate(x, graph, {.reduce = reduce}),
       aggregate(halved, graph, {.reduce = reduce, .weight = twos}),
       aggregate(halved, graph, {.reduce = reduce, .weight = halved, .combine = Combine::add}),
       embedding_bag(x, integers(rows), integers({0, Value(count)}), {.reduce = reduce})});
  return results;
}

TEST_P(Numerics, AResultThatFitsIsNotLostToAPartialOne) {
  Values alternating;
  for (int i = 0; i < 10'000; ++i) alternating.insert(alternating.end(), {2, 0.5});
  expect_tensor(prod(counting({301})), {}, {0});
  expect_tensor(prod(floats(alternating)), {}, {1});
  expect_tensor(mean(floats({3e38, 3e38})), {}, {3e38});
  expect_tensor(sum(floats({3e38, -3e38, 3e38, -3e38})), {}, {0});
  for (const auto& [dtype, large] : largest_powers(device())) {
    Values terms(160, -large);
    std::fill_n(terms.begin(), 96, large);
    std::fill_n(terms.begin(), 31, 0);
    const Tensor ones = filled({1, 160}, 1, dtype);
    const Graph loop(ints({0}), ints({0}), 1);
    expect_vector(edge_dot(make(dtype, {1, 160}, terms), ones, loop), {large});
  }
}

TEST_P(Numerics, AMatrixProductThatFitsIsNotLostToAPartialOne) {
  for (const auto& [dtype, large] : largest_powers(device())) {
    // The rows cancel, are ordinary, overflow for good, and have a NaN.
    const Values terms{large, large, -large, 1, 2, 3, large, large, large, 1, kNan, 1};
    const Tensor x = make(dtype, {4, 3}, terms);
    const Tensor y = make(dtype, {3, 2}, {1, 4, 1, 4, 1, 7});
    const Values expected{large, large, 6, 33, kInf, kInf, kNan, kNan};
    expect_tensor(addmm({}, x, y), {4, 2}, expected);
    expect_tensor(addmm({}, permute(y, {1, 0}), permute(x, {1, 0})), {2, 4},
                  {large, 6, kInf, kNan, large, 33, kInf, kNan});
    expect_tensor(addmm({}, reshape(x, {2, 2, 3}),
                        make(dtype, {2, 3, 2}, {1, 4, 1, 4, 1, 7, 1, 4, 1, 4, 1, 7})),
                  {2, 2, 2}, expected);
    expect_tensor(segment_addmm({}, x, make(dtype, {2, 3, 1}, {0, 0, 0, 1, 1, 1}), ints({0, 0, 3})),
                  {4, 1}, {large, 6, kInf, 0});
    const Tensor one = make(dtype, {1, 1}, {large});
    const Tensor stack = make(dtype, {2, 1, 1}, {large, large});
    expect_tensor(addmm(one, stack, filled({2, 1, 1}, 2, dtype), {.beta = -3, .alpha = 2}),
                  {2, 1, 1}, {large, large});
    expect_tensor(addmm(one, one, filled({1, 1}, 2, dtype), {.beta = -3, .alpha = 2}), {1, 1},
                  {large});
  }
}

TEST_P(Numerics, GradientsThatFitAreNotLostToPartialResults) {
  for (const auto& [dtype, large] : largest_powers(device())) {
    const auto gradient_of = [&](const Tensor& x, const auto& function) {
      const Tape tape;
      return grad({function(x)}, {x})[0];
    };
    const Tensor rows = make(dtype, {4, 1}, {1, large, large, -large});
    expect_tensor(gradient_of(filled({2, 1, 1}, 0, dtype),
                              [&](const Tensor& y) {
                                return sum(segment_addmm({}, rows, y, ints({0, 1, 4})));
                              }),
                  {2, 1, 1}, {1, large});

    // The product is 1, and leaves float64's range on the way.
    Values factors(24, large / 4);
    std::fill_n(factors.begin(), 12, 4 / large);
    Values expected(factors.rbegin(), factors.rend());
    const auto product = [](const Tensor& x) { return prod(x); };
    expect_vector(gradient_of(make(dtype, {24}, factors), product), expected);
    factors.push_back(0);
    expected.assign(24, 0);
    expected.push_back(1);
    expect_vector(gradient_of(make(dtype, {25}, factors), product), expected);

    // Here only a product in another order would leave it.
    Values alternating(256, large / 4);
    for (size_t i = 0; i < alternating.size(); i += 2) alternating[i] = 4 / large;
    expect_vector(gradient_of(make(dtype, {256}, alternating), product),
                  Values(alternating.rbegin(), alternating.rend()));
  }
}

TEST_P(Numerics, AResultThatDoesNotFitStaysInfinite) {
  for (const auto& [dtype, large] : largest_powers(device())) {
    expect_tensor(sum(make(dtype, {2}, {large, large})), {}, {kInf});
    expect_tensor(sum(make(dtype, {3}, {-large, -large, kInf})), {}, {kInf});
    expect_tensor(mean(make(dtype, {4}, {large, large, -kInf, kInf})), {}, {kNan});
    expect_tensor(prod(make(dtype, {3}, {large, -large, 0.5})), {}, {-kInf});
    expect_tensor(prod(make(dtype, {3}, {4 / large, 4 / large, kInf})), {}, {kInf});
    expect_tensor(prod(make(dtype, {4}, {large, large, 0, kInf})), {}, {kNan});
  }
}

TEST_P(Numerics, AColumnThatOverflowsLeavesTheBitsOfTheOthers) {
  // On a device, the longest has partial results at two levels.
  const std::pair<int64_t, int64_t> shapes[] = {{2, 4}, {5, 1}, {5, 24}, {300, 7}, {17'000, 24}};
  for (const auto& [dtype, large] : largest_powers(device())) {
    for (const auto& [count, width] : shapes) {
      Values plain(count * width);
      for (size_t i = 0; i < plain.size(); ++i) plain[i] = std::sin(static_cast<double>(i));
      for (const Reduce reduce : {Reduce::sum, Reduce::mean}) {
        // A sum rises over the first half of the rows, and falls back to `large`.
        Values values = plain;
        for (int64_t i = 0; i < count; ++i) {
          const int64_t half = (count - 1) / 2;
          const int sign = reduce == Reduce::mean || i <= half ? 1 : i <= 2 * half ? -1 : 0;
          values[(i + 1) * width - 1] = sign * large;
        }
        const auto results = reductions_of_rows(make(dtype, {count, width}, values), reduce);
        const auto others = reductions_of_rows(make(dtype, {count, width}, plain), reduce);
        for (size_t i = 0; i < results.size(); ++i) {
          Values expected = array_of(others[i]).values;
          expected.back() = large;
          SCOPED_TRACE(text_of(dtype) + ", " + std::to_string(count) + " rows, operator " +
                       std::to_string(i));
          expect_vector(reshape(results[i], {width}), expected);
        }
      }
    }
  }
}

TEST_P(Numerics, AProductComesBackFromBeyondEitherEndOfItsRange) {
  for (const auto& [dtype, large] : largest_powers(device())) {
    for (const int64_t half : {20, 9000}) {
      Values values{3, -5};
      for (int64_t i = 0; i < 2 * half; ++i) {
        values.insert(values.end(), {large / 4, 4 / large});
        if (i >= half) std::swap(values.back(), values[values.size() - 2]);
      }
      for (const Tensor& result :
           reductions_of_rows(make(dtype, {2 * half + 1, 2}, values), Reduce::prod)) {
        expect_vector(reshape(result, {2}), {3, -5});
      }
    }
  }
}

}  // namespace
}  // namespace oarlock::test
