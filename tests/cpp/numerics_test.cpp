// Conversions and elementary functions at their edges, on every SIMD target.

#include <cmath>
#include <cstring>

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

}  // namespace
}  // namespace oarlock::test
