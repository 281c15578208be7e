// Sizes at which the CPU's kernels change strategy, for the sanitizers to see. Most values are
// small integers, so that every order of summing gives the exact answer.

#include <random>

#include "support.h"

namespace oarlock::test {
namespace {

std::vector<int64_t> draw_integers(int64_t count, int64_t low, int64_t high) {
  std::mt19937 random(count);
  std::vector<int64_t> values(count);
  for (int64_t& value : values) value = low + static_cast<int64_t>(random() % (high - low + 1));
  return values;
}

Tensor tensor_of(const std::vector<int64_t>& values, const Dims& shape, DType dtype) {
  return cast(Tensor::wrap(values.data(), DType::int64, shape), dtype);
}

void expect_integers(const Tensor& actual, const std::vector<int64_t>& expected,
                     const std::string& what) {
  const Tensor integers = cast(actual, DType::int64);
  const auto* data = static_cast<const int64_t*>(integers.data());
  expect_true(std::equal(expected.begin(), expected.end(), data, data + integers.numel()), what);
}

TEST(CpuSizes, ManyShortGroupsEndWithTheirMemory) {
  constexpr int64_t kGroups = 77;
  const std::pair<int64_t, int64_t> shapes[] = {{3, 1},  {5, 1},  {7, 1},  {8, 1},  {13, 1},
                                                {17, 1}, {99, 1}, {70, 3}, {64, 2}, {263, 7}};
  for (const auto& [length, width] : shapes) {
    const std::vector<int64_t> terms = draw_integers(kGroups * length * width, 0, 3);
    std::vector<int64_t> sums(kGroups * width);
    std::vector<int64_t> least(sums.size(), 3);
    for (int64_t i = 0; i < std::ssize(terms); ++i) {
      const int64_t place = i / (length * width) * width + i % width;
      sums[place] += terms[i];
      least[place] = std::min(least[place], terms[i]);
    }
    for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::int64}) {
      const Tensor x = tensor_of(terms, {kGroups, length, width}, dtype);
      const std::string what = text_of(dtype) + " groups of " + std::to_string(length);
      on_every_simd_target([&] {
        expect_integers(sum(x, {.axis = 1}), sums, "the sums of " + what);
        expect_integers(min(x, {.axis = 1}), least, "the least of " + what);
      });
    }
  }
}

TEST(CpuSizes, SmallTermsAfterALargeOneAreKeptInEveryShortGroup) {
  constexpr int64_t kGroups = 40;
  for (const int64_t length : {100, 128, 200, 256, 1500}) {
    for (const int64_t width : {1, 3}) {
      for (const int64_t large : {int64_t{0}, length - 1}) {
        std::vector<float> group(length * width, 0x1p-24F);
        std::fill_n(group.begin() + large * width, width, 1);
        const Tensor x =
            cast(broadcast_to(Tensor::wrap(group.data(), DType::float32, {length, width}),
                              {kGroups, length, width}),
                 DType::float32);
        on_every_simd_target([&] {
          const double lost =
              1 + static_cast<double>(length - 1) * 0x1p-24 - min(sum(x, {.axis = 1})).item();
          expect_true(std::abs(lost) < 1e-5, "the bound on groups of " + std::to_string(length));
        });
      }
    }
  }
}

TEST(CpuSizes, AnOutputBeyondTheCacheGetsEveryUpdate) {
  constexpr int64_t kRows = 1'100'000;
  constexpr int64_t kUpdates = 100'000;
  const std::vector<int64_t> base = draw_integers(kRows, -3, 3);
  const std::vector<int64_t> terms = draw_integers(kUpdates, -3, 3);
  for (const int64_t columns : {1, 5}) {
    // -1 and the number of rows are skipped.
    const int64_t rows = kRows / columns;
    std::vector<int64_t> index = draw_integers(kUpdates, -1, rows);
    index[7] = -1, index[8] = rows, index[9] = rows - 1;
    std::vector<int64_t> expected = base;
    for (int64_t i = 0; i < kUpdates; ++i) {
      if (index[i] >= 0 && index[i] < rows) expected[index[i] * columns + i % columns] += terms[i];
    }
    const Dims shape{kUpdates / columns, columns};
    const Tensor positions = tensor_of(index, shape, DType::int32);
    for (const DType dtype : {DType::bfloat16, DType::float32}) {
      const ThreadCount threads(3);
      const Tensor x = tensor_of(base, {rows, columns}, dtype);
      const Tensor updates = tensor_of(terms, shape, dtype);
      expect_integers(put_along_axis(x, positions, updates, 0,
                                     {.reduce = Reduce::sum, .out_of_range = OutOfRange::skip}),
                      expected,
                      text_of(dtype) + " sums in " + std::to_string(columns) + " columns");
      expect_error(Fault::index, "put_along_axis: index[",
                   [&] { put_along_axis(x, positions, updates, 0, {.reduce = Reduce::sum}); });
    }
  }
}

}  // namespace
}  // namespace oarlock::test
