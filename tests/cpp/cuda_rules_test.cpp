// When a CUDA call waits, and what it leaves for later. These look inside the stand-in.

#include <dlfcn.h>

#include <cmath>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "../cuda_stand_in/controls.h"
#include "support.h"

namespace oarlock::test {
namespace {

constexpr OutOfRange kDefer = OutOfRange::defer;
const Value kNan = NAN;

class CudaRules : public testing::Test {
 protected:
  void SetUp() override {
    void* library = dlopen("cuda_stand_in.so", RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) GTEST_SKIP() << "OARLOCK_TEST_PLUGIN is not the CUDA stand-in";
    gpu = static_cast<const StandInControls*>(dlsym(library, "stand_in_controls"));
    device = Device("cuda:0");
    on = {.stream = Stream::create(device)};
    x = floats({3, 2}, {1, 2, 3, 4, 5, 6});
    ids = ints({2, 0, 2});
    bad_ids = ints({2, 7, 0});
  }

  Tensor floats(const Shape& shape, const Values& values) const {
    return tensor_of({DType::float32, shape, values}, device);
  }
  Tensor ints(const Values& values) const {
    return tensor_of({DType::int64, {std::ssize(values)}, values}, device);
  }
  int64_t backlog() const { return gpu->backlog(on.stream.handle()); }

  void expect_waits(int64_t wanted, Action action, Location at = Location::current()) const {
    const int64_t before = gpu->waits();
    action();
    const int64_t waits = gpu->waits() - before;
    expect_true(waits == wanted, "it waits " + std::to_string(waits) + " times", at);
  }
  void expect_result(const Tensor& result, const Values& values,
                     Location at = Location::current()) const {
    gpu->synchronize(on.stream.handle());
    expect_tensor(result, shape_of(result), values, at);
  }
  void expect_deferred(Fault fault, const std::string& message,
                       Location at = Location::current()) const {
    expect_error(fault, message, [&] { check_errors(on.stream); }, at);
    check_errors(on.stream);
  }
  void* captured(Action action) const {
    gpu->begin_capture(on.stream.handle());
    action();
    return gpu->end_capture(on.stream.handle());
  }

  const StandInControls* gpu = nullptr;
  Device device;
  Context on;
  Tensor x, ids, bad_ids;
};

TEST_F(CudaRules, ARawIndexIsWaitedForOnceWithTheWorkStillQueued) {
  const Tensor offsets = ints({0, 1, 3});
  const Tensor matrices = floats({2, 2, 1}, {1, 1, 2, 2});
  const std::pair<std::function<Tensor()>, Values> calls[] = {
      {[&] { return gather(x, ids, {.context = on}); }, {5, 6, 1, 2, 5, 6}},
      {[&] { return gather_nd(x, reshape(ids, {3, 1}), {.context = on}); }, {5, 6, 1, 2, 5, 6}},
      {[&] { return scatter(x, ids, x, {.context = on}); }, {3, 4, 3, 4, 5, 6}},
      {[&] { return segment_reduce(x, ids, {.size = 3, .context = on}); }, {3, 4, 0, 0, 6, 8}},
      {[&] {
         return segment_softmax(Tensor::zeros({3}, DType::float32, {device, on}), ids,
                                {.size = 1000, .context = on});
       },
       {0.5, 1, 0.5}},
      {[&] { return embedding_bag(x, ids, offsets, {.context = on}); }, {5, 6, 6, 8}},
      {[&] { return segment_addmm({}, x, matrices, offsets, {.context = on}); }, {3, 14, 22}},
      {[&] { return Groups(ids, {.size = 3, .context = on}).counts(on); }, {1, 0, 2}}};
  for (const auto& [call, values] : calls) {
    Tensor result;
    expect_waits(1, [&, &call = call] { result = call(); });
    expect_true(backlog() > 0, "the work is still queued");
    expect_result(result, values);
  }
}

TEST_F(CudaRules, PlansSkipDeferAndBackwardNeverWait) {
  const Tensor offsets = ints({0, 1, 3});
  std::vector<Tensor> results;
  const Tape tape;
  const Tensor taken = gather(x, ids, {.context = on});
  expect_waits(0, [&] {
    const Groups groups(ids, {3, kDefer, on});
    const Graph graph(ids, bad_ids, 3, {3, OutOfRange::skip, on});
    results = {
        segment_reduce(x, groups, {.reduce = Reduce::max, .context = on}),
        aggregate(x, graph, {.context = on}),
        gather(x, bad_ids, {.out_of_range = OutOfRange::skip, .context = on}),
        embedding_bag(x, ids, offsets, {.padding_index = 0, .out_of_range = kDefer, .context = on}),
        segment_softmax(x, groups, {.context = on}),
        taken};
    const std::vector<Tensor> upstream{x, x, x, results[3], results[4], x};
    results.push_back(grad({results[1], taken}, {x}, {.upstream = {x, x}, .context = on})[0]);
    grad({results.begin(), results.end() - 1}, {x}, {.upstream = upstream, .context = on});
  });
  expect_result(results[0], {3, 4, 0, 0, 5, 6});
  expect_result(results[2], {5, 6, 0, 0, 1, 2});
  expect_result(results[3], {5, 6, 5, 6});
  expect_result(results.back(), {3, 4, 0, 0, 12, 16});
}

TEST_F(CudaRules, APlanLearnsWhetherItsGroupsAreSplit) {
  constexpr int64_t kCount = 20'000;
  const Tensor ones = Tensor::full({kCount, 32}, 1, DType::float32, {device, on});
  // A group is split from 128 members on. One kernel combines the chunks, at any number of levels.
  for (const auto& [longest, kernels] : {std::pair{127, 1}, {128, 2}, {16'384, 2}}) {
    Values members(kCount);
    for (int64_t i = longest; i < kCount; ++i) members[i] = static_cast<Value>(i - longest + 1);
    const Groups groups(ints(members), {.context = on});
    for (int use = 1; use <= 3; ++use) {
      const int64_t before = gpu->operations();
      const Tensor sums = segment_reduce(ones, groups, {.context = on});
      ASSERT_TRUE(use == 2 || gpu->operations() - before == (use == 1 ? 2 : kernels));
      expect_result(slice(sums, {0, 1}, {0, 0}, {2, 1}, {.context = on}), {Value(longest), 1});
    }
  }
}

TEST_F(CudaRules, WhatIsLearntOfOnePlanIsNotTakenForAnothers) {
  const Tensor ones = Tensor::full({300}, 1, DType::float32, {device, on});
  Values apart(300);
  std::ranges::iota(apart, 0);
  const Tensor lists[] = {ints(apart), ints(Values(300, 0))};
  Tensor sums;
  for (int turn = 0; turn < 4; ++turn) {  // each plan dies before its groups are measured
    const Groups groups(lists[turn % 2], {300, kDefer, on});
    for (int use = 0; use < 3; ++use) sums = segment_reduce(ones, groups, {.context = on});
  }
  expect_result(slice(sums, {0}, {0}, {2}, {.context = on}), {300, 0});
}

TEST_F(CudaRules, ARawScatterTakesFewOperationsAndAllocations) {
  // The check and its event, the sort, the reduction, and from 128 ids on the combining of chunks.
  // The allocations are the result, the sort's memory, and the partial results.
  const std::array<int64_t, 4> cases[] = {{100, 50, 4, 2},
                                          {2000, 1000, 5, 3},
                                          {20'000, 5000, 6, 3},
                                          {65'536, 60'000, 6, 3},
                                          {70'000, 5000, 14, 3}};
  for (const auto& [count, size, operations, allocations] : cases) {
    const Tensor ones = Tensor::full({count, 32}, 1, DType::float32, {device, on});
    const Tensor zeros = ints(Values(count, 0));
    const int64_t operations_before = gpu->operations();
    const int64_t allocations_before = gpu->allocations();
    const Tensor sums = segment_reduce(ones, zeros, {.size = size, .context = on});
    EXPECT_EQ(gpu->operations() - operations_before, operations) << count;
    EXPECT_EQ(gpu->allocations() - allocations_before, allocations) << count;
    expect_result(slice(sums, {0, 1}, {0, 0}, {2, 1}, {.context = on}), {Value(count), 0});
  }
}

TEST_F(CudaRules, ADeferredFaultGivesNanAndIsRaisedOnce) {
  expect_result(gather(x, bad_ids, {.out_of_range = kDefer, .context = on}),
                {5, 6, kNan, kNan, 1, 2});
  check_errors();  // it belongs to another stream
  expect_deferred(Fault::index, "gather: index had 7, but axis 0 of x has size 3");

  expect_result(segment_softmax(x, bad_ids, {.size = 3, .out_of_range = kDefer, .context = on}),
                {1, 1, kNan, kNan, 1, 1});
  expect_error(Fault::index, "segment_softmax: ids had 7, but size is 3",
               [&] { gather(x, ids, {.context = on}); });

  const Groups groups(bad_ids, {3, kDefer, on});
  expect_result(gather(x, groups, {.context = on}), {5, 6, kNan, kNan, 1, 2});
  expect_result(segment_reduce(x, groups, {.context = on}), {5, 6, 0, 0, 1, 2});
  expect_deferred(Fault::index, "Groups: ids had 7");
  expect_vector(gather(tensor_of({DType::float32, {3}, {1, 2, 3}}, Device()), groups.to(Device())),
                {3, 0, 1});

  const Graph graph(bad_ids, ids, 3, {3, kDefer, on});
  expect_result(edge_dot(x, x, graph, {.context = on}), {61, kNan, 17});
  expect_deferred(Fault::index, "Graph: src had 7, but num_src is 3");

  const BagOptions bags{.out_of_range = kDefer, .context = on};
  expect_result(embedding_bag(x, bad_ids, ints({0, 1, 3}), bags), {5, 6, kNan, kNan});
  expect_deferred(Fault::index, "embedding_bag: ids had 7");
  const Tensor falling = ints({0, 900, 3});
  embedding_bag(x, ids, falling, bags);
  expect_deferred(Fault::value, "embedding_bag: offsets must start at 0, never fall and end at 3");
}

TEST_F(CudaRules, AGraphIsReplayedOnNewValuesAndDefersItsChecks) {
  const Graph edges(ids, ints({0, 0, 1}), 3, {.context = on});
  const Tensor offsets = ints({0, 1, 3});
  const Tensor new_ids = ints({1, 1, 9});
  std::vector<Tensor> results;
  void* graph = captured([&] {
    const Tape tape;
    results = {gather(x, ids, {.context = on}), embedding_bag(x, ids, offsets, {.context = on}),
               addmm({}, x, permute(x, {1, 0}), {.context = on}),
               aggregate(x, edges, {.context = on})};
    results.push_back(grad({results[3]}, {x}, {.upstream = {x}, .context = on})[0]);
    expect_error(Fault::any, "segment_reduce: cuda:0 failed with code 900: this call must wait",
                 [&] { segment_reduce(x, ids, {.context = on}); });
  });
  ASSERT_NE(graph, nullptr);
  // What the capture built for the backward pass has not been computed.
  expect_result(aggregate(x, edges.reversed(), {.context = on}), {1, 2, 0, 0, 4, 6});

  gpu->replay(graph, on.stream.handle());
  expect_result(results[0], {5, 6, 1, 2, 5, 6});
  expect_result(results[2], {5, 11, 17, 11, 25, 39, 17, 39, 61});
  expect_result(results[4], {1, 2, 0, 0, 4, 6});
  cast(new_ids, DType::int64, {.out = ids, .context = on});
  gpu->replay(graph, on.stream.handle());
  expect_deferred(Fault::index, "gather: index had 9");
  expect_result(results[1], {3, 4, kNan, kNan});
}

TEST_F(CudaRules, WaitingForAnotherStreamDoesNotInvalidateACapture) {
  ASSERT_NE(captured([&] {
              const Context other{.stream = Stream::create(device)};
              const Tensor sums = segment_reduce(x, ids, {.context = other});
              other.stream.synchronize();
              expect_tensor(sums, {3, 2}, {3, 4, 0, 0, 6, 8});
            }),
            nullptr);
}

TEST_F(CudaRules, AnOlderTensorThatDiesInACaptureIsFreedAfterIt) {
  const int64_t before = gpu->bytes_in_use();
  Tensor result = gather(x, ids, {.context = on});
  ASSERT_NE(captured([&] { result = gather(x, ids, {.context = on}); }), nullptr);
  result = {};
  expect_true(gpu->bytes_in_use() == before, "the next release on the stream frees it");

  result = gather(x, ids, {.context = on});
  ASSERT_NE(captured([&] { result = {}; }), nullptr);
  empty_cache();
  expect_true(gpu->bytes_in_use() == before, "so does emptying the cache");
}

TEST_F(CudaRules, AnotherStreamFollowsTheBuildingOfAPlan) {
  const Context other{.stream = Stream::create(device)};
  Tensor result;
  {
    const Groups groups(ids, {3, OutOfRange::skip, other});
    expect_waits(0, [&] {
      result = gather(segment_reduce(x, groups, {.context = on}), groups, {.context = on});
    });
  }
  other.stream.synchronize();  // which frees the plan
  expect_result(result, {6, 8, 3, 4, 6, 8});
}

TEST_F(CudaRules, RunningOutOfMemoryIsAnErrorAndLeaksNothing) {
  const int64_t before = gpu->bytes_in_use();
  int failures = 0;
  for (int64_t room = 0; room < 3000; room += 12) {
    gpu->limit_memory(before + room);
    try {
      expect_error(Fault::any, "segment_reduce: ", [&] {
        segment_reduce(x, bad_ids, {.size = 3, .context = on});
      });
      segment_reduce(x, ids, {.size = 3, .context = on});
    } catch (const MemoryError&) {
      ++failures;
    }
    expect_true(gpu->bytes_in_use() == before, "all memory is given back");
  }
  gpu->limit_memory(INT64_MAX);
  expect_true(failures > 3 && failures < 250, "it fails at several points, and then has room");
  expect_result(gather(x, ids, {.context = on}), {5, 6, 1, 2, 5, 6});
}

TEST_F(CudaRules, ScratchMemoryComesFromTheCallersAllocator) {
  /// Its blocks are not aligned as a GPU's usually are.
  struct Arena : Allocator {
    void* allocate(size_t bytes, Device, const Stream&) override {
      ++live;
      return reinterpret_cast<char*>(blocks.emplace_back(bytes / 8 + 2).data()) + 8;
    }
    void deallocate(void*, size_t, Device) noexcept override { --live; }
    std::vector<std::vector<int64_t>> blocks;
    int live = 0;
  } arena;
  on.allocator = &arena;
  gpu->limit_memory(gpu->bytes_in_use());
  expect_result(segment_reduce(x, ids, {.size = 3, .context = on}), {3, 4, 0, 0, 6, 8});
  expect_result(addmm({}, permute(x, {1, 0}), x, {.context = on}), {35, 44, 44, 56});
  gpu->limit_memory(INT64_MAX);
  expect_true(arena.blocks.size() > 2 && arena.live == 0, "it supplied and got back every block");
}

TEST_F(CudaRules, Tf32IsUsedOnlyWhenAskedFor) {
  const Tensor fine = floats({1, 1}, {1 + 0x1p-12});
  const Tensor one = floats({1, 1}, {1});
  expect_result(addmm({}, fine, one, {.context = on}), {1 + 0x1p-12});
  on.allow_tf32 = true;
  expect_result(addmm({}, fine, one, {.context = on}), {1});
}

TEST_F(CudaRules, ASecondDeviceHasItsOwnStreams) {
  const Device second("cuda:1");
  const Context there{.stream = Stream::create(second)};
  const Tensor result = gather(to_device(x, second), to_device(ids, second), {.context = there});
  there.stream.synchronize();
  expect_tensor(result, {3, 2}, {5, 6, 1, 2, 5, 6});
  expect_error(Fault::value, "gather: index is on cuda:1",
               [&] { gather(x, to_device(ids, second)); });
}

TEST_F(CudaRules, WorkOnASecondDeviceLeavesTheFirstAndTheThreadAlone) {
  const auto work = [] {
    expect_tensor(sum(Tensor::full({3}, 2, DType::float32, {Device("cuda:1")})), {}, {6});
  };
  const int64_t before = gpu->starts(0);
  std::thread([&] {
    work();
    expect_true(gpu->bound_device() == -1, "a new thread is left with no context");
  }).join();
  work();
  expect_true(gpu->bound_device() == 0, "this thread has its own again");
  expect_true(gpu->starts(0) == before, "the first device is not started");
}

}  // namespace
}  // namespace oarlock::test
