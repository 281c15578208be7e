// The sizes at which the CUDA back end changes strategy, on a GPU or on the stand-in. Whole numbers
// add exactly in any order, so the CPU's results must be met to the bit.

#include <cstdlib>

#include "draw.h"
#include "support.h"

namespace oarlock::test {
namespace {

using Computation = std::function<Tensor(const std::vector<Tensor>&)>;

class CudaSizes : public testing::Test {
 protected:
  void SetUp() override {
    const std::vector<std::string> names = device_names();
    if (std::ranges::count(names, "cuda:0") == 0) GTEST_SKIP() << "there is no CUDA device";
    device = Device("cuda:0");
  }

  Tensor drawn(DType dtype, const Shape& shape, int64_t bound) {
    Values values(count_of(shape));
    for (Value& value : values) value = static_cast<Value>(random.bits() % bound);
    return tensor_of({dtype, shape, values}, Device());
  }

  void expect_as_on_cpu(const std::vector<Tensor>& inputs, const Computation& compute,
                        Location at = Location::current()) const {
    std::vector<Tensor> moved;
    moved.reserve(inputs.size());
    for (const Tensor& input : inputs) moved.push_back(to_device(input, device));
    expect_true(bytes_of(compute(moved)) == bytes_of(compute(inputs)), "the results are equal", at);
  }

  Device device;
  Random random{1};
};

/// Groups of these lengths, in order.
Tensor ids_with_lengths(const Shape& lengths) {
  Values ids;
  for (size_t g = 0; g < lengths.size(); ++g)
    ids.insert(ids.end(), lengths[g], static_cast<Value>(g));
  return tensor_of({DType::int32, {std::ssize(ids)}, ids}, Device());
}

TEST_F(CudaSizes, LongGroupsAreSplitAndCombinedAtEveryLevel) {
  // Around two chunks of the first level and of the second, for wide rows and for narrow ones.
  const std::pair<int64_t, Shape> layouts[] = {
      {36, {1, 127, 0, 128, 129, 191, 192, 16383, 16384, 3, 24700}},
      {70, {128, 5, 200, 16500}},
      {3, {63, 64, 0, 65, 95, 96, 65535, 5, 65536, 99000}}};
  for (const auto& [width, lengths] : layouts) {
    const Tensor ids = ids_with_lengths(lengths);
    const Tensor values = drawn(DType::float32, {ids.numel(), width}, 100);
    for (const Reduce reduce : {Reduce::sum, Reduce::min, Reduce::argmax}) {
      expect_as_on_cpu({values, ids}, [=](const auto& in) {
        return segment_reduce(in[0], in[1], {.reduce = reduce});
      });
    }
    expect_as_on_cpu({values}, [](const auto& in) { return sum(in[0], {.axis = 0}); });
  }
}

TEST_F(CudaSizes, ChunksAreCombinedAtThreeLevelsAndInBatches) {
  const Tensor column = drawn(DType::float32, {(1 << 21) + 77, 1}, 4);
  expect_as_on_cpu({column, ids_with_lengths({70, (1 << 21) + 7})}, [](const auto& in) {
    return segment_reduce(broadcast_to(in[0], {in[0].numel(), 17}), in[1]);
  });
  expect_as_on_cpu({drawn(DType::float32, {3, 17000, 20}, 9)},
                   [](const auto& in) { return sum(in[0], {.axis = 1}); });
}

TEST_F(CudaSizes, LongRowsAreSplitByHowManyThereAre) {
  for (const Shape& shape : {Shape{1, 2047}, {1, 2048}, {3, 70001}, {2, 131072}, {4100, 40}}) {
    for (const DType dtype : {DType::bfloat16, DType::float32, DType::int32}) {
      const Tensor x = drawn(dtype, shape, 50);
      expect_as_on_cpu({x}, [](const auto& in) { return sum(in[0], {.axis = 1}); });
      expect_as_on_cpu({x}, [](const auto& in) { return argmin(in[0], {.axis = 1}); });
    }
  }
}

TEST_F(CudaSizes, SegmentsAreMultipliedInTilesAndLongOnesWithSplitK) {
  // Around two chunks of 256 rows; with more segments than chunks, and with fewer.
  const Values offset_lists[] = {{0, 511, 511, 1023, 1900}, {0, 1, 2, 2, 3, 4, 5, 600, 610}};
  // Aligned lines in large tiles, and odd ones in small tiles.
  const std::pair<int64_t, int64_t> matrices[] = {{200, 136}, {37, 5}};
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const Values& ends : offset_lists) {
      for (const auto& [depth, width] : matrices) {
        const int64_t runs = std::ssize(ends) - 1;
        const int64_t rows = static_cast<int64_t>(ends.back()) + 3;
        const std::vector inputs{drawn(dtype, {runs, width}, 3), drawn(dtype, {rows, depth}, 3),
                                 drawn(dtype, {runs, depth, width}, 3),
                                 tensor_of({DType::int32, {runs + 1}, ends}, Device()),
                                 drawn(dtype, {rows, width}, 3)};
        for (const int wanted : {-1, 1, 2}) {
          expect_as_on_cpu(inputs, [=](const auto& in) {
            const Tape tape;
            const Tensor result = segment_addmm(in[0], in[1], in[2], in[3]);
            return wanted < 0 ? result : grad({result}, {in[wanted]}, {.upstream = {in[4]}})[0];
          });
        }
      }
    }
  }
}

TEST_F(CudaSizes, OrdinaryProductsGoToCublasLt) {
  const int64_t before = blas_fallbacks();
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    expect_as_on_cpu({drawn(dtype, {64}, 3), drawn(dtype, {50, 24}, 3), drawn(dtype, {24, 64}, 3)},
                     [](const auto& in) { return addmm(in[0], in[1], in[2]); });
  }
  EXPECT_EQ(blas_fallbacks(), before);
}

TEST_F(CudaSizes, SixteenBitRowsAreReadInPacksWithEachKindOfWeight) {
  const Tensor sources = drawn(DType::int32, {900}, 40);
  const Tensor destinations = ids_with_lengths({0, 1, 3, 4, 5, 9, 127, 751});
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (const Shape& weights : {Shape{900}, {900, 2, 1}, {900, 2, 8}}) {
      const std::vector inputs{drawn(dtype, {40, 2, 8}, 4), sources, destinations,
                               drawn(dtype, weights, 3)};
      for (const bool is_weighted : {false, true}) {
        expect_as_on_cpu(inputs, [=](const auto& in) {
          return aggregate(in[0], Graph(in[1], in[2], 40),
                           {.weight = is_weighted ? in[3] : Tensor()});
        });
      }
    }
  }
}

TEST_F(CudaSizes, FewIdsInATallTableAreGroupedByRuns) {
  const Tensor ids = cast(drawn(DType::int32, {600}, 4) * 7000, DType::int64);
  const Tensor table = drawn(DType::float32, {30000, 4}, 9);
  const Tensor updates = drawn(DType::float32, {600, 4}, 9);
  for (const Reduce reduce : {Reduce::assign, Reduce::sum, Reduce::max}) {
    expect_as_on_cpu({table, ids, updates}, [=](const auto& in) {
      return scatter(in[0], in[1], in[2], {.reduce = reduce});
    });
  }
}

TEST_F(CudaSizes, IdsAreSortedStablyInOneBlockInTilesAndByCub) {
  for (const int64_t count : {1, 513, 2047, 2048, 2049, 9000, 65536, 65537}) {
    for (const int64_t size : {int64_t{3}, count, 5 * count}) {  // the last is sparse
      const Tensor ids = drawn(DType::int32, {count}, size + 1);
      const Tensor values = drawn(DType::float32, {count}, 4);
      expect_as_on_cpu(
          {ids}, [=](const auto& in) { return Groups(in[0], {size, OutOfRange::skip}).order(); });
      expect_as_on_cpu({values, ids}, [=](const auto& in) {
        return segment_reduce(in[0], in[1], {.size = size, .out_of_range = OutOfRange::skip});
      });
    }
  }
}

TEST_F(CudaSizes, AFewLongProductsAreScannedInChunks) {
  const Tensor signs = drawn(DType::float32, {300000, 2}, 2) * 2 - 1;
  expect_as_on_cpu({signs}, [](const auto& in) {
    const Tape tape;
    return grad({sum(prod(in[0], {.axis = 0}))}, {in[0]})[0];
  });
}

TEST_F(CudaSizes, ATensorMayHaveMoreThan2To31Elements) {
  if (std::getenv("OARLOCK_TEST_LARGE") == nullptr) GTEST_SKIP() << "set OARLOCK_TEST_LARGE";
  constexpr int64_t kRows = (int64_t{1} << 21) + 1;
  constexpr int64_t kWidth = 1024;
  const Tensor table = Tensor::full({kRows, kWidth}, 1, DType::uint8, {device});
  const Tensor last = tensor_of({DType::int32, {1}, {kRows - 1}}, device);
  scatter(table, last, Tensor::full({}, 7, DType::uint8, {device}), {.out = table});
  expect_tensor(gather(table, last), {1, kWidth}, Values(kWidth, 7));
  expect_tensor(sum(table), {}, {(kRows + 6) * kWidth});
  expect_vector(sum(table, {.axis = 0}), Values(kWidth, kRows + 6));
  expect_tensor(argmax(table), {}, {(kRows - 1) * kWidth});
  const Tensor flipped = slice(table, {0}, {kRows}, {INT64_MIN}, {.steps = {-1}});
  expect_tensor(slice(flipped, {0, 1}, {0, 0}, {2, 1}), {2, 1}, {7, 1});
  const Tensor padded = pad(table, {{0, 0}, {0, 1}}, {.value = 9});
  expect_tensor(slice(padded, {0, 1}, {-2, -2}, {kRows, kWidth + 1}), {2, 2}, {1, 9, 7, 9});
}

}  // namespace
}  // namespace oarlock::test
