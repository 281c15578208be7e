// Running out of memory, and the cache of blocks.

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "cases.h"
#include "counting_new.h"
#include "cpu/container.h"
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
    } catch (const MemoryError&) {
    } catch (const std::bad_alloc&) {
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

/// A file system with the files that describe a process's control groups.
class Container : public testing::Test {
 protected:
  Container() { EXPECT_NE(mkdtemp(root.data()), nullptr); }
  ~Container() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const char* text) const {
    std::filesystem::create_directories(root + path.substr(0, path.rfind('/')));
    std::ofstream(root + path) << text << '\n';
  }
  void expect_limits(int64_t cores, int64_t bytes) const {
    EXPECT_EQ(cpu::container_cores(root), cores);
    EXPECT_EQ(cpu::container_bytes(root), bytes);
  }

  std::string root = testing::TempDir() + "oarlock-XXXXXX";
};

TEST_F(Container, Version2TakesTheLeastOfTheEnclosingGroups) {
  expect_limits(INT64_MAX, INT64_MAX);
  write("/proc/self/cgroup", "0::/pod/job");
  write("/proc/self/mountinfo", "30 1 0:26 / /groups rw shared:4 - cgroup2 cgroup2 rw");
  write("/groups/pod/job/cpu.max", "max 100000");
  write("/groups/pod/job/memory.max", "max");
  expect_limits(INT64_MAX, INT64_MAX);
  write("/groups/cpu.max", "800000 100000");
  write("/groups/pod/cpu.max", "250000 100000");
  write("/groups/pod/memory.max", "8589934592");
  expect_limits(3, int64_t{8} << 30);
  write("/groups/pod/job/cpu.max", "1000 100000");
  expect_limits(1, int64_t{8} << 30);
}

TEST_F(Container, Version1MayShowOnlyTheProcesssOwnGroup) {
  write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/box/a\n3:memory:/box/a\n0::/");
  write("/proc/self/mountinfo",
        "31 1 0:27 /box/a /cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
        "32 1 0:27 /box/b /neighbour ro - cgroup cgroup rw,cpu,cpuacct\n"
        "33 1 0:28 /box /memory ro - cgroup cgroup rw,memory");
  write("/neighbour/cpu.cfs_quota_us", "1000");
  write("/neighbour/cpu.cfs_period_us", "100000");
  write("/cpu/cpu.cfs_quota_us", "-1");
  write("/cpu/cpu.cfs_period_us", "100000");
  write("/memory/a/memory.limit_in_bytes", "4096");
  expect_limits(INT64_MAX, 4096);
  write("/cpu/cpu.cfs_quota_us", "200000");
  expect_limits(2, 4096);
}

}  // namespace
}  // namespace oarlock::test
