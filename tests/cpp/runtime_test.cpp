// Threads and memory.

#include <atomic>
#include <functional>
#include <latch>
#include <thread>

#include "counting_new.h"
#include "cpu/runtime/memory.h"
#include "draw.h"
#include "support.h"

namespace oarlock::test {
namespace {

// Large enough for threads, with one group long enough to be cut.
struct Workload {
  static constexpr int64_t kNodes = 500;
  static constexpr int64_t kEdges = 20'000;
  static constexpr int64_t kWidth = 32;

  Tensor draw_floats(const Shape& shape) {
    return tensor_of(draw_values(random, DType::float32, shape, Flavour::ordinary));
  }

  Tensor draw_ids() {
    Array ids{DType::int32, {kEdges}, Values(kEdges)};
    for (Value& id : ids.values) id = random.chance(0.3) ? 7 : random.between(0, kNodes - 1);
    return tensor_of(ids);
  }

  Random random{1};
  Tensor nodes = draw_floats({kNodes, kWidth});
  Tensor messages = draw_floats({kEdges, kWidth});
  Tensor weight = draw_floats({kEdges});
  Tensor src = draw_ids();
  Tensor dst = draw_ids();
};

TEST(Runtime, SettingsAreCheckedAndKept) {
  const ThreadCount threads(3);
  for (const int count : {0, -1, 1025}) {
    expect_error(Fault::value, "set_num_threads:", [&] { set_num_threads(count); });
  }
  EXPECT_EQ(num_threads(), 3);
  ASSERT_FALSE(simd_targets().empty());
  expect_error(Fault::value, "set_simd_target:", [] { set_simd_target("no such target"); });
}

TEST(Runtime, DevicesAreFoundByName) {
  const std::vector<Device> found = devices();
  expect_true(std::ranges::count(found, Device()) == 1, "the CPU is listed once");
  expect_true(Device().name() == "cpu", "the default device is the CPU");
  for (const Device device : found) {
    expect_true(Device(device.name()) == device, "names round-trip");
  }
  expect_error(Fault::value, "", [] { Device("abacus:0"); });
}

TEST(Runtime, WorkRunsOnACreatedStreamAndSurvivesEmptyCache) {
  for (const Device device : devices()) {
    const Stream stream = Stream::create(device);
    expect_true(stream.device() == device, "a stream knows its device");
    const Context context{.stream = stream};
    const Tensor total =
        sum(Tensor::full({1000}, 2, DType::float32, {device, context}), {.context = context});
    check_errors(stream);
    stream.synchronize();
    empty_cache();
    expect_tensor(total, {}, {2000});
  }
}

TEST(Runtime, ConcurrentCallersShareFreshPlans) {
  constexpr int kCallers = 8;
  const ThreadCount threads(3);
  const Workload work;
  const auto step = [&](const Graph& graph, const Groups& groups) {
    const Tape tape;
    const Tensor spread = aggregate(work.nodes, graph, {Reduce::mean, work.weight});
    const Tensor best = segment_reduce(gather(spread, graph.src()), groups, {Reduce::max});
    const Tensor loss = sum(addmm({}, transpose(best), best));
    return bytes_of(grad({loss}, {work.nodes})[0]);
  };
  const Bytes expected = step(Graph(work.src, work.dst, Workload::kNodes), Groups(work.dst));

  // Each round has new plans, so the callers race to build what the backward pass needs.
  for (int round = 0; round < 4; ++round) {
    const Graph graph(work.src, work.dst, Workload::kNodes);
    const Groups groups(work.dst);
    std::latch start(kCallers);
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (int i = 0; i < kCallers; ++i) {
      callers.emplace_back([&] {
        start.arrive_and_wait();
        EXPECT_NO_THROW(expect_true(step(graph, groups) == expected, "every caller agrees"));
      });
    }
  }
}

std::atomic<int> largest_team = 0;

void run_on_new_threads(void (*work)(void*), void* data, int threads) {
  largest_team = std::max(largest_team.load(), threads);
  std::vector<std::jthread> others;
  for (int i = 1; i < threads; ++i) others.emplace_back(work, data);
  work(data);
}

// A team may have fewer threads than were asked for.
void run_alone(void (*work)(void*), void* data, int) { work(data); }

TEST(Runtime, ABorrowedTeamGivesTheSameBits) {
  const ThreadCount threads(5);
  const Tensor x = Workload().draw_floats({1 << 21});
  const Bytes total = bytes_of(sum(x));
  largest_team = 0;
  for (const ThreadTeam team : {run_on_new_threads, run_alone}) {
    expect_true(bytes_of(sum(x, {.context = {.max_threads = 3, .team = team}})) == total,
                "the sum is the same");
  }
  expect_true(largest_team == 2 || largest_team == 3, "the team is used, within max_threads");
}

TEST(Runtime, AWarmCallWithOutAndAPlanAllocatesNothing) {
  if (cpu::kExactBlocks) GTEST_SKIP() << "scratch memory comes from the heap in this build";
  const ThreadCount threads(3);
  const Workload work;
  const Groups groups(work.dst, {.size = Workload::kNodes});
  const Graph graph(work.src, work.dst, Workload::kNodes);
  const Tensor per_node = Tensor::zeros(work.nodes.shape(), DType::float32);
  const Tensor per_edge = Tensor::zeros(work.messages.shape(), DType::float32);
  CountingAllocator allocator;
  Context context{.allocator = &allocator};

  const auto expect_no_allocation = [&](Action call, Location at = Location::current()) {
    for (const int max_threads : {1, 3}) {
      context.max_threads = max_threads;
      for (int i = 0; i < 3; ++i) call();
      const int64_t before = allocator.calls + count_of_operator_new();
      call();
      const int64_t allocations = allocator.calls + count_of_operator_new() - before;
      expect_true(allocations == 0,
                  "nothing is allocated:" + text_of("allocations", allocations) +
                      text_of("max_threads", max_threads),
                  at);
    }
  };
  expect_no_allocation([&] { gather(work.nodes, groups, {.out = per_edge, .context = context}); });
  for (const Reduce reduce : {Reduce::sum, Reduce::mean, Reduce::max, Reduce::logsumexp}) {
    expect_no_allocation([&] {
      segment_reduce(work.messages, groups,
                     {.reduce = reduce, .out = per_node, .context = context});
    });
  }
  for (const Reduce reduce : {Reduce::assign, Reduce::sum}) {
    expect_no_allocation([&] {
      scatter(per_node, groups, work.messages,
              {.reduce = reduce, .out = per_node, .context = context});
    });
  }
  for (const Tensor& weight : {Tensor(), work.weight}) {
    expect_no_allocation([&] {
      aggregate(work.nodes, graph, {Reduce::mean, weight, Combine::mul, 0, per_node, context});
    });
  }
}

TEST(Runtime, AnAllocatorGetsBackWhatItGaveEvenWhenItRunsOut) {
  const Workload work;
  // Fails each of the call's allocations in turn, until there is none left to fail.
  for (int64_t allowed = 0;; ++allowed) {
    ASSERT_LT(allowed, 100);
    CountingAllocator allocator;
    allocator.calls_allowed = allowed;
    bool has_finished = false;
    try {
      const Tensor result = scatter(work.nodes, work.dst, work.messages,
                                    {.reduce = Reduce::mean, .context = {.allocator = &allocator}});
      expect_true(allocator.live_bytes >= result.numel() * 4, "the result is the allocator's");
      has_finished = true;
    } catch (const MemoryError&) {
      expect_true(allocator.calls > allowed, "the allocator had refused");
    }
    expect_true(allocator.live_bytes == 0, "everything is returned");
    if (has_finished) break;
  }
}

TEST(Runtime, AggregateMakesNoTensorOfMessages) {
  const Workload work;
  const Graph graph(work.src, work.dst, Workload::kNodes);
  CountingAllocator allocator;
  const Context context{.allocator = &allocator};
  const Tape tape;
  const Tensor result =
      aggregate(work.nodes, graph, {Reduce::mean, work.weight, Combine::mul, 0, {}, context});
  grad({result}, {work.nodes, work.weight}, {.upstream = {work.nodes}, .context = context});
  EXPECT_LT(allocator.total_bytes.load(), work.messages.numel() * 4);
}

TEST(Runtime, AnInPlaceScatterCostsByItsIdsNotByTheTablesHeight) {
  constexpr int64_t kRows = 1 << 22;
  const Tensor table = Tensor::zeros({kRows}, DType::float32);
  const Tensor index = Tensor::from<int64_t>({kRows - 1, 5, kRows - 1});
  const Tensor updates = Tensor::from<float>({1, 2, 4});
  CountingAllocator allocator;
  const int64_t before = bytes_of_operator_new();
  for (const Reduce reduce : {Reduce::assign, Reduce::max, Reduce::mean, Reduce::sum}) {
    scatter(table, index, updates,
            {.reduce = reduce, .out = table, .context = {.allocator = &allocator}});
  }
  EXPECT_LT(allocator.total_bytes + bytes_of_operator_new() - before, kRows / 8);
  expect_close(gather(table, index), {.shape = {3}, .values = {8, 4, 8}}, 1e-5);
}

}  // namespace
}  // namespace oarlock::test
