// The life of a process: `fork`, signals, its end, and long runs.

#include <malloc.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "counting_new.h"
#include "cpu/runtime/memory.h"
#include "draw.h"
#include "support.h"

namespace oarlock::test {
namespace {

#if defined(__has_feature)
constexpr bool kChecksThreads = __has_feature(thread_sanitizer);
#else
constexpr bool kChecksThreads = false;
#endif

class Process : public testing::Test {
 protected:
  void SetUp() override {
    if (kChecksThreads || cpu::kExactBlocks) {
      GTEST_SKIP() << "a sanitizer's own locks and memory do not survive these tests";
    }
  }

  /// Runs `action` in a child, which must end with status 0, and not hang.
  static void expect_child_succeeds(Action action) {
    std::fflush(nullptr);
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(60);
      [&]() noexcept { action(); }();
      _exit(static_cast<int>(HasFailure()));
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }

  const ThreadCount threads_{4};
};

/// Uses the pool, scratch memory, the cache of blocks and OpenBLAS.
void work_and_check() {
  const Tensor x = Tensor::full({520, 520}, 1, DType::float32);
  if (sum(addmm({}, x, x)).item() != 520.0 * 520 * 520) std::abort();
}

TEST_F(Process, AChildForkedWhileThePoolIsBusyWorks) {
  const auto keep_busy = [](const std::stop_token& stop) {
    while (!stop.stop_requested()) work_and_check();
  };
  const std::jthread callers[] = {std::jthread(keep_busy), std::jthread(keep_busy)};
  for (int i = 0; i < 10; ++i) {
    work_and_check();
    expect_child_succeeds([] { work_and_check(); });
  }
}

TEST_F(Process, ItMayEndWhileOtherThreadsAreInCalls) {
  for (int round = 0; round < 10; ++round) {
    expect_child_succeeds([] {
      static std::atomic<int> calls = 0;
      for (int i = 0; i < 3; ++i) {
        std::thread([] {
          for (;; ++calls) work_and_check();
        }).detach();
      }
      while (calls < 3) std::this_thread::yield();
      std::exit(0);
    });
  }
}

TEST_F(Process, ASignalsHandlerMayEndItDuringAProduct) {
  expect_child_succeeds([] {
    const Tensor x = Tensor::full({1024, 1024}, 1, DType::float32);
    const Tensor out = addmm({}, x, x);
    // NOLINTNEXTLINE(bugprone-signal-handler): unsafe, but common
    std::signal(SIGVTALRM, [](int) { std::exit(0); });
    const itimerval soon{.it_value = {.tv_usec = 5000}};
    setitimer(ITIMER_VIRTUAL, &soon, nullptr);
    for (;;) addmm({}, x, x, {.out = out, .context = {.max_threads = 1}});
  });
}

TEST_F(Process, CallsWorkFromTheCleanUpOfAThreadAndOfTheProcess) {
  struct CleanUp {
    ~CleanUp() { work_and_check(); }
  };
  expect_child_succeeds([] {
    std::thread([] {
      thread_local const CleanUp kAtThreadExit;
      work_and_check();
    }).join();
    static const CleanUp kAtExit;
    work_and_check();
    std::exit(0);
  });
}

TEST_F(Process, WorkersLeaveSignalsToTheProgramsThreads) {
  expect_child_succeeds([] {
    sum(Tensor::zeros({1 << 20}, DType::float32));
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    pthread_sigmask(SIG_BLOCK, &interrupt, nullptr);
    kill(getpid(), SIGINT);
    int received = 0;
    sigwait(&interrupt, &received);
    EXPECT_EQ(received, SIGINT);
  });
}

int64_t resident_bytes() {
  int64_t pages[2] = {};
  std::ifstream("/proc/self/statm") >> pages[0] >> pages[1];
  return pages[1] * sysconf(_SC_PAGESIZE);
}

Tensor mebibytes(int64_t count) { return Tensor::full({count << 20}, 1, DType::uint8); }

int64_t thread_total() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

// The alarm of the child ends a wait that never would.
TEST_F(Process, CachedMemoryThatLiesUnusedGoesBackToTheSystem) {
  mebibytes(64);  // The parent's trimmer is running at the fork.
  expect_child_succeeds([] {
    const ThreadCount alone(1);
    const int64_t bound = resident_bytes() + (16 << 20);
    void* cached = mebibytes(64).data();
    EXPECT_EQ(mebibytes(64).data(), cached);
    // Calls that go on using a corner of the block do not keep the rest of it.
    while (resident_bytes() > bound) {
      const Tensor corner = mebibytes(4);
      usleep(10'000);
      ASSERT_EQ(sum(corner).item(), 4 << 20);
    }
    while (thread_total() > 1) usleep(10'000);
    const auto is_mapped = [&](int64_t offset) {
      return msync(static_cast<char*>(cached) + offset, 1, MS_ASYNC) == 0;
    };
    expect_true(!is_mapped(0) && !is_mapped(59 << 20), "all but the corner is unmapped");
  });
}

int64_t kibibytes_the_kernel_may_take() {
  std::ifstream totals("/proc/self/smaps_rollup");
  std::string word;
  while (totals >> word && word != "LazyFree:") continue;
  int64_t count = 0;
  totals >> count;
  return count;
}

TEST_F(Process, TheKernelMayTakeALargeCacheButNoLiveTensor) {
  expect_child_succeeds([] {
    mebibytes(64);
    EXPECT_GT(kibibytes_the_kernel_may_take(), 60 << 10);
    const Tensor reused = mebibytes(64);
    madvise(reused.data(), 64 << 20, MADV_PAGEOUT);  // as if memory had run short
    EXPECT_EQ(sum(reused).item(), 64 << 20);
  });
}

TEST_F(Process, AMillionCallsOfChangingShapesKeepMemoryFlat) {
  const Tensor table = Tensor::zeros({1 << 18, 8}, DType::float32);
  Random random(1);
  const auto make_calls = [&](int count) {
    for (int done = 0; done < count; done += 10) {
      const int64_t rows = random.between(1, random.chance(0.001) ? 1 << 18 : 40);
      const Tape tape;
      const Tensor x = slice(table, {0, 1}, {0, 0}, {rows, random.between(1, 8)});
      const Tensor ids = Tensor::full({rows}, random.between(0, rows - 1), DType::int32);
      const Groups groups(ids);
      const Tensor pooled = segment_reduce(gather(x, ids), groups);
      const Tensor product = addmm({}, transpose(pooled), pooled);
      grad({sum(pad(product, {{1, 0}, {0, 1}}))}, {x});
    }
  };
  const auto settled_bytes = [] {
    empty_cache();
    malloc_trim(0);
    return resident_bytes();
  };
  make_calls(100'000);
  const int64_t blocks = live_blocks_of_operator_new();
  const int64_t settled = settled_bytes();
  make_calls(900'000);
  // The cache may hold twice the peak, which is some six tensors of the table's size.
  EXPECT_LT(resident_bytes() - settled, 16 * 4 * table.numel());
  EXPECT_LT(settled_bytes() - settled, 8 << 20);
  EXPECT_LE(live_blocks_of_operator_new(), blocks);
}

TEST(LongRuns, BackwardThroughAChainOfAHundredThousandOperators) {
  const Tensor x = Tensor::from<double>({1, 2, 3});
  const Groups rotation(Tensor::from<int32_t>({1, 2, 0}));
  const Tape tape;
  Tensor y = x;
  for (int i = 0; i < 50'000; ++i) y = gather(y, rotation) + x;
  // Each of the 50,001 copies of x is turned once more than the next, so they fall evenly.
  expect_vector(grad({y}, {x}, {{Tensor::from<double>({1, 2, 4})}})[0], Values(3, 16'667 * 7));
}

TEST(Threads, HelpersRoundAsTheirCallerDoes) {
  const ThreadCount threads(3);
  const Tensor x = Tensor::full({1 << 18}, 1, DType::float32);
  const ThreadTeam helper_alone = [](void (*work)(void*), void* data, int) {
    std::thread([&] {
      std::fesetround(FE_TONEAREST);
      work(data);
      EXPECT_EQ(std::fegetround(), FE_TONEAREST);
    }).join();
  };
  std::fesetround(FE_DOWNWARD);
  const Tensor alone = div(x, 3, {.context = {.max_threads = 1}});
  const Tensor helped = div(x, 3, {.context = {.team = helper_alone}});
  std::fesetround(FE_TONEAREST);
  expect_true(bytes_of(alone) != bytes_of(x / 3), "the mode matters");
  expect_true(bytes_of(helped) == bytes_of(alone), "the bits do not depend on the thread");
}

}  // namespace
}  // namespace oarlock::test
