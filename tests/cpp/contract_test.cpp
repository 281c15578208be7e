// The cases that other libraries have got wrong, and the conventions of single operators.

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "support.h"

namespace oarlock::test {
namespace {

OARLOCK_SUITE_ON_EVERY_DEVICE(Contract);

TEST_P(Contract, GatherGradientAddsRepeatsOnTheRightAxis) {
  const Tensor x = floats({5, 6, 7});
  const Tensor square = counting({2, 2});
  const Tape tape;
  expect_vector(grad({gather(x, ints({0, 0, 2}))}, {x}, {{floats({1, 2, 4})}})[0], {3, 0, 4});
  const Tensor column = gather(square, ints({0}), {.axis = 1});
  expect_tensor(grad({column}, {square}, {{floats({2, 1}, {1, 2})}})[0], {2, 2}, {1, 0, 2, 0});
}

TEST_P(Contract, OnlyTheLastAssignmentWinsAndGetsGradient) {
  const Tensor x = floats({1, 2, 3});
  const Tensor updates = floats({7, 8});
  const Tape tape;
  const Tensor result = scatter(x, ints({1, 1}), updates);
  const auto gradients = grad({result}, {x, updates}, {{floats({1, 2, 4})}});
  expect_vector(result, {1, 8, 3});
  expect_vector(gradients[0], {1, 0, 4});
  expect_vector(gradients[1], {0, 2});
  expect_vector(x, {1, 2, 3});
}

TEST_P(Contract, IncludeSelfConcernsOnlyTouchedPlaces) {
  const auto scattered = [&](Reduce reduce, bool include_self) {
    return scatter(floats({1, 2, 3}), ints({0, 0}), floats({10, 20}),
                   {.reduce = reduce, .include_self = include_self});
  };
  expect_vector(scattered(Reduce::sum, true), {31, 2, 3});
  expect_vector(scattered(Reduce::sum, false), {30, 2, 3});
  expect_close(scattered(Reduce::mean, true), {.shape = {3}, .values = {31.0 / 3, 2, 3}}, 1e-5);
  expect_vector(scattered(Reduce::mean, false), {15, 2, 3});
}

TEST_P(Contract, AnExcludedOldValueIsNoTiedWinner) {
  const Tensor x = floats({3, 5});
  const Tensor updates = floats({1, 3});
  const Tape tape;
  const Tensor result =
      scatter(x, ints({0, 0}), updates, {.reduce = Reduce::max, .include_self = false});
  const auto gradients = grad({result}, {x, updates}, {{floats({1, 1})}});
  expect_vector(result, {3, 5});
  expect_vector(gradients[0], {0, 1});
  expect_vector(gradients[1], {0, 1});
}

TEST_P(Contract, SlicesFollowPythonsRule) {
  const Tensor block = slice(counting({3, 4}), {1, 0}, {1, 1}, {3, 2});
  expect_tensor(block, {1, 2}, {5, 6});
  const Tensor x = floats({10, 11, 12, 13, 14, 15});
  const Tensor backwards = slice(x, {0}, {4}, {1}, {.steps = {-2}});
  expect_vector(backwards, {14, 12});
  expect_true(block.is_dense() && backwards.is_dense(), "slices are dense");
  expect_vector(slice(x, {0}, {7}, {9}), {});
  expect_vector(slice(x, {0}, {3}, {1}), {});
  expect_vector(slice(x, {0}, {-2}, {99}), {14, 15});
  expect_vector(slice(x, {0}, {1}, {INT64_MAX}, {.steps = {INT64_MAX}}), {11});
  expect_vector(slice(x, {0}, {INT64_MAX}, {INT64_MIN}, {.steps = {INT64_MIN}}), {15});
}

TEST_P(Contract, SumOverAUnitAxisOrARepeatedOne) {
  const Tensor x = floats({2, 1}, {1, 2});
  expect_vector(sum(x, {.axis = 1}), {1, 2});
  expect_error(Fault::value, "sum:", [&] { sum(x, {.axis = {0, 0}}); });
}

TEST_P(Contract, LongSumsOfOnesDoNotStall) {
  const std::pair<DType, int64_t> kCases[] = {
      {DType::float16, 3000}, {DType::bfloat16, 600}, {DType::float32, 1 << 25}};
  for (const auto& [dtype, count] : kCases) {
    const Tensor ones = filled({count}, 1, dtype);
    const Values total{static_cast<Value>(count)};
    expect_vector(segment_reduce(ones, filled({count}, 0, DType::int32)), total);
    expect_tensor(sum(ones), {}, total);
  }
  const Tensor zeros = filled({3000}, 0, DType::int32);
  const Tensor halves = filled({3000}, 1, DType::float16);
  const Tensor target = filled({1}, 0, DType::float16);
  expect_vector(scatter(target, zeros, halves, {.reduce = Reduce::sum}), {3000});
  expect_vector(aggregate(filled({1}, 1, DType::float16), Graph(zeros, zeros, 1)), {3000});
}

TEST_P(Contract, LongFloat32SumsAreAccurateOnEveryAxis) {
  // Equal terms round the same way at every step, which is the worst case for a running sum.
  const int64_t count = 1 << 20;
  const Value total = count * static_cast<Value>(0.1f);
  const Array totals{.shape = {3}, .values = {total, total, total}};
  const Tensor tall = filled({count, 3}, 0.1);
  expect_close(sum(tall, {.axis = 0}), totals, 1e-5 * total);
  expect_close(sum(filled({3, count}, 0.1), {.axis = 1}), totals, 1e-5 * total);
  expect_close(reshape(segment_reduce(tall, filled({count}, 0, DType::int32)), {3}), totals,
               1e-5 * total);
}

TEST_P(Contract, Float64IsAccumulatedWhenAskedFor) {
  const Tensor values = floats({1e8, 1, -1e8});
  expect_vector(segment_reduce(values, ints({0, 0, 0}), {.dtype = DType::float64}), {1});
  expect_tensor(sum(values, {.dtype = DType::float64}), {}, {1});
}

TEST_P(Contract, AGroupIsEmptyByItsCount) {
  const auto reduced = [&](const Values& values, Reduce reduce) {
    return segment_reduce(floats(values), ints({0, 0}), {.reduce = reduce, .size = 2});
  };
  expect_vector(reduced({-3, -5}, Reduce::max), {-3, 0});
  expect_vector(reduced({-3, -5}, Reduce::argmax), {0, -1});
  expect_vector(reduced({-kInf, -kInf}, Reduce::max), {-kInf, 0});
  expect_vector(reduced({-kInf, -kInf}, Reduce::argmax), {0, -1});
  expect_vector(reduced({kInf, kInf}, Reduce::min), {kInf, 0});
  expect_vector(reduced({-kInf, -kInf}, Reduce::logsumexp), {-kInf, -kInf});
  expect_vector(reduced({2, 3}, Reduce::prod), {6, 1});
}

TEST_P(Contract, NanWinsInEveryOrder) {
  Shape order{0, 1, 2};
  do {
    Values values(3);
    values[order[0]] = 1;
    values[order[1]] = kNan;
    values[order[2]] = 2;
    const Tensor x = floats(values);
    const Tensor ids = ints({0, 0, 0});
    for (const Reduce reduce : {Reduce::max, Reduce::min}) {
      expect_vector(segment_reduce(x, ids, {.reduce = reduce}), {kNan});
      expect_vector(scatter(floats({0}), ids, x, {.reduce = reduce}), {kNan});
    }
    for (const auto extreme : {max, min}) expect_tensor(extreme(x, {}), {}, {kNan});
    for (const auto winner : {argmax, argmin}) {
      expect_tensor(winner(x, {}), {}, {static_cast<Value>(order[1])});
    }
  } while (std::next_permutation(order.begin(), order.end()));
}

TEST_P(Contract, OffsetsMayHaveEmptyRuns) {
  const Groups groups = Groups::from_offsets(ints({0, 2, 2, 3}));
  expect_vector(segment_reduce(floats({1, 2, 7}), groups), {3, 0, 7});
  expect_vector(segment_reduce(floats({1, 2, 7}), groups, {.reduce = Reduce::mean}), {1.5, 0, 7});
}

TEST_P(Contract, ReductionsOfNothing) {
  const Tensor none = floats({0, 4}, {});
  expect_tensor(segment_reduce(none, ints({}), {.size = 3}), {3, 4}, Values(12, 0));
  expect_tensor(segment_reduce(none, ints({})), {0, 4}, {});
  expect_tensor(sum(none), {}, {0});
  expect_tensor(prod(none), {}, {1});
  expect_tensor(mean(none), {}, {kNan});
  expect_tensor(all(none), {}, {1});
  expect_tensor(any(none), {}, {0});
  expect_vector(max(none, {.axis = 1}), {});
}

TEST_P(Contract, ProductGradientIsRightAtZero) {
  const Tensor x = floats({0, 2, 5});
  const Tensor ids = ints({0, 0, 0});
  const Tape tape;
  expect_vector(grad({prod(x)}, {x})[0], {10, 0, 0});
  expect_vector(grad({segment_reduce(x, ids, {.reduce = Reduce::prod})}, {x})[0], {10, 0, 0});
}

TEST_P(Contract, HessianOfTheSquaredGroupSum) {
  const Tensor x = floats({1, 2});
  const Tape tape;
  const Tensor total = segment_reduce(x, ints({0, 0}));
  const Tensor gradient = grad({total * total}, {x}, {.create_graph = true})[0];
  expect_vector(gradient, {6, 6});
  expect_vector(grad({gradient}, {x}, {{floats({1, 0})}})[0], {2, 2});
  expect_vector(grad({gradient}, {x}, {{floats({0, 1})}})[0], {2, 2});
}

TEST_P(Contract, AddmmWithNoDepthOrNoInput) {
  expect_tensor(addmm(floats({1, 2}), floats({3, 0}, {}), floats({0, 2}, {}), {.beta = 3}), {3, 2},
                {3, 6, 3, 6, 3, 6});
  expect_tensor(addmm(floats({kNan}), floats({1, 1}, {2}), floats({1, 1}, {3}), {.beta = 0}),
                {1, 1}, {6});
}

TEST_P(Contract, BadOffsetsAreRefused) {
  expect_error(Fault::value, "Groups", [&] { Groups::from_offsets(ints({0, 2, 1})); });
  const Groups two = Groups::from_offsets(ints({0, 2}));
  expect_error(Fault::value, "segment_reduce:", [&] { segment_reduce(floats({1, 2, 3}), two); });
}

TEST_P(Contract, SkippedPositionsAreAbsentAndDoNotWrap) {
  const Tensor index = ints({-1, 1, 3});
  const Tensor values = floats({kNan, 4, kInf});
  const OutOfRange skip = OutOfRange::skip;
  expect_vector(gather(floats({5, 6, 7}), index, {.out_of_range = skip}), {0, 6, 0});
  expect_vector(scatter(floats({5, 6, 7}), index, values, {.out_of_range = skip}), {5, 4, 7});
  expect_vector(
      segment_reduce(values, index, {.reduce = Reduce::mean, .size = 3, .out_of_range = skip}),
      {0, 4, 0});
  expect_vector(segment_reduce(values, index, {.out_of_range = skip}), {0, 4, 0, kInf});
}

TEST_P(Contract, IntegersStayExactBeyondTwoToThe53) {
  const Value big = 0x1p60L;
  const Tensor x = ints({big, big + 1, -big});
  expect_tensor(sum(x), {}, {big + 1});
  expect_tensor(argmax(x), {}, {1});
  expect_vector(segment_reduce(x, ints({0, 0, 1}), {.reduce = Reduce::max}), {big + 1, -big});
  expect_vector(equal(x, int64_t{1} << 60), {1, 0, 0});
}

TEST(ContractOnCpu, RowsBeyondFourGibibytesWithAnInt32Index) {
  constexpr int64_t kRows = (1 << 22) + 1;
  constexpr int64_t kWidth = 1024;
  void* memory = mmap(nullptr, kRows * kWidth, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "4 GiB of address space is not available";
  const Tensor table =
      Tensor::wrap(memory, DType::uint8, {kRows, kWidth},
                   {.deleter = [](void* first) { munmap(first, kRows * kWidth); }});
  uint8_t* last_row = static_cast<uint8_t*>(memory) + (kRows - 1) * kWidth;
  for (int64_t i = 0; i < kWidth; ++i) last_row[i] = i % 251 + 1;
  const Values row(last_row, last_row + kWidth);

  for (const int32_t last : {int32_t{kRows - 1}, -1}) {
    expect_tensor(gather(table, Tensor::from<int32_t>({last})), {1, kWidth}, row);
  }
  expect_vector(gather_nd(table, Tensor::from<int32_t>({kRows - 1})), row);
  expect_tensor(slice(table, {0}, {-1}, {INT64_MAX}), {1, kWidth}, row);
  expect_vector(gather(reshape(table, {-1}), Tensor::from<int32_t>({-1})), {row.back()});

  scatter(table, Tensor::from<int32_t>({kRows - 1}), Tensor::full({}, 255, DType::uint8),
          {.out = table});
  expect_true(std::count(last_row, last_row + kWidth, 255) == kWidth, "the last row was written");
  expect_true(*static_cast<uint8_t*>(memory) == 0, "the first row was left alone");
}

}  // namespace
}  // namespace oarlock::test
