// Running out of memory, and the cache of blocks.

#include <algorithm>

#include "cases.h"
#include "counting_new.h"
#include "oarlock/paddle_ops.h"
#include "support.h"

namespace oarlock::test {
namespace {

/// Refuses each of the allocations of `call` in turn. What it keeps between tries, such as a
/// plan, is made afresh by `prepare`, and must serve for another try.
void refuse_each_allocation(const std::string& name, Action prepare,
                            const std::function<Tensor()>& call) {
  prepare();
  const Bytes expected = bytes_of(call());
  const int64_t live = live_blocks_of_operator_new();
  for (int64_t place = 0, made = 1; place <= made; ++place) {
    prepare();
    const int64_t before = count_of_operator_new();
    refuse_operator_new_at(before + place);
    Tensor result;
    try {
      result = call();
    } catch (const MemoryError&) {     // NOLINT(bugprone-empty-catch)
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    }
    made = count_of_operator_new() - before;
    refuse_operator_new_at(-1);
    const bool was_refused = !result.defined();
    const bool is_right = bytes_of(was_refused ? call() : result) == expected;
    result = {};
    const bool leaks = live_blocks_of_operator_new() > live;
    ASSERT_TRUE(is_right && !leaks && (!was_refused || place < made))
        << name << ", allocation " << place << ": right " << is_right << ", leaks " << leaks;
  }
}

TEST(Allocation, EveryFamilyAndItsGradientSurviveEachFailure) {
  const ThreadCount threads(1);
  for (const Family& family : all_families()) {
    for (int number = 0; number < 4; ++number) {
      Random random(number);
      const Case test_case = family.draw(random, Size::small);
      std::vector<Placed> placed;
      Tensors inputs;
      for (const Input& input : test_case.inputs) {
        placed.emplace_back(input.array, input.layout, Device(), Access::read_only);
        inputs.push_back(placed.back().tensor());
      }
      refuse_each_allocation(
          test_case.name, [] {},
          [&] {
            const Tape tape;
            Tensor result = test_case.run(inputs, {}, {});
            if (!is_float(result.dtype()) || !is_float(inputs[0].dtype())) return result;
            return grad({result * 1}, {inputs[0]}, {.upstream = {result}})[0];
          });
      expect_true(std::ranges::all_of(placed, &Placed::is_unchanged), "the inputs are unchanged");
    }
  }
}

TEST(Allocation, AGradientInBlocksSurvivesEachFailure) {
  // The fewest elements that are cut into blocks.
  const Tensor x = Tensor::full({1024, 512}, 1, DType::float32);
  const Tensor index = Tensor::from<int32_t>({7, 0, 7});
  const Tensor updates = Tensor::full({1024, 3}, 2, DType::float32);
  const Tape tape;
  const std::pair<const char*, Tensor> results[] = {
      {"max", max(x, {.axis = 1})},
      {"logsumexp", logsumexp(x, {.axis = 1})},
      {"a scatter's shortcut", scatter(x, index, updates, {.axis = 1, .reduce = Reduce::prod})}};
  for (const auto& [name, result] : results) {
    GradOptions options{.upstream = {result}};
    const auto backward = [&, y = result] { return grad({y}, {x}, options)[0]; };
    // In blocks, only the result comes from the caller's allocator.
    CountingAllocator allocator;
    options.context.allocator = &allocator;
    backward();
    ASSERT_EQ(allocator.calls, 1) << name << " does not run in blocks";
    options.context.allocator = nullptr;
    for (const int count : {1, 2}) {
      const ThreadCount threads(count);
      refuse_each_allocation(name, [] {}, backward);
    }
  }
}

TEST(Allocation, APlanThatFailedToGrowStillServes) {
  const Tensor x = Tensor::from<float>({1, 2, 3, 4, 5, 6}, Dims{3, 2});
  const Tensor src = Tensor::from<int32_t>({2, 0, 1, 2});
  const Tensor dst = Tensor::from<int32_t>({1, 0, 1, 0});
  std::optional<Graph> graph;
  refuse_each_allocation(
      "a second derivative", [&] { graph.emplace(src, dst, 3); },
      [&] {
        const Tape tape;
        const Tensor weight = segment_softmax(edge_dot(x, x, *graph), graph->dst());
        const Tensor loss = sum(aggregate(x, *graph, {Reduce::max, weight}));
        return grad({sum(grad({loss}, {x}, {.create_graph = true})[0])}, {x})[0];
      });
}

TEST(Allocation, RunOpSurvivesEachFailure) {
  const Tensor x = Tensor::from<float>({1, 4, 4, 3});
  const paddle_ops::Slots inputs{{"X", x, {{0, 2, 2, 3, 4}}}, {"Out@GRAD", x}};
  for (const char* kind : {"SQRT", "MAX", "LAST"}) {
    refuse_each_allocation(
        kind, [] {},
        [&] {
          return paddle_ops::run_op("sequence_pool_grad", inputs, {{"pooltype", kind}})[0].tensor;
        });
  }
}

TEST(Allocation, BlocksThatAreSplitAndJoinedNeverOverlap) {
  constexpr int64_t kStep = 64 << 10;
  Random random(1);
  Tensor live[12];
  for (int round = 0; round < 1000; ++round) {
    const int64_t place = random.between(0, std::ssize(live) - 1);
    Tensor& x = live[place];
    for (int64_t i = 0; i < x.numel(); i += kStep) {
      ASSERT_EQ(static_cast<const uint8_t*>(x.data())[i], place);
    }
    x = {};
    if (random.chance(0.01)) empty_cache();
    x = Tensor::empty({random.between(1, random.pick({16, 64, 160}) * kStep)}, DType::uint8);
    for (int64_t i = 0; i < x.numel(); i += kStep) static_cast<uint8_t*>(x.data())[i] = place;
  }
}

}  // namespace
}  // namespace oarlock::test
