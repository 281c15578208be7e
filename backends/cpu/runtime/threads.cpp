// OpenMP hangs in a forked child, so the pool is our own.
#include "cpu/runtime/threads.h"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>

#include "cpu/cpu_backend.h"
#include "cpu/runtime/cgroup.h"
#include "cpu/runtime/signals.h"

namespace oarlock::cpu {
namespace {

/// How long an idle worker spins: enough to bridge back-to-back calls, but not to take cores from
/// another library's threads.
constexpr std::chrono::microseconds kSpinTime{100};

/// The floating-point exception flags that workers pass on to the caller, which may watch them for
/// overflow. FE_INEXACT is left out: nearly every loop raises it, and clearing a flag is slow.
constexpr int kForwardedFlags = FE_ALL_EXCEPT & ~FE_INEXACT;

thread_local bool inside_loop = false;

int allowed_cores() {
  cpu_set_t cores;
  const int count =
      sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMaxThreads;
  return static_cast<int>(std::min<int64_t>(count, cgroup_cores()));
}

std::atomic<int> default_threads{allowed_cores()};

int worker_number() {
  static std::atomic<int> seen{0};
  thread_local const int number = seen++;
  return number;
}

/// One parallel loop. Each thread starts on the same share from call to call, so that it finds in
/// its cache what it last wrote. Then it steals from the other shares.
class Loop {
 public:
  using Run = void (*)(const void*, int64_t, int64_t);

  Loop(int64_t count, int64_t grain, int threads, const void* body, Run run)
      : threads(threads),
        shares_(std::min(threads, kMaxShares)),
        grain_(grain),
        body_(body),
        run_(run) {
    fegetmode(&float_mode_);
    for (int i = 0; i < shares_; ++i) {
      cursors_[i].next = count / shares_ * i + std::min<int64_t>(i, count % shares_);
      cursors_[i].end = count / shares_ * (i + 1) + std::min<int64_t>(i + 1, count % shares_);
    }
  }

  static void work(void* data) {
    Loop& loop = *static_cast<Loop*>(data);
    const bool is_caller = std::this_thread::get_id() == loop.caller_;
    const int first = is_caller ? 0 : 1 + worker_number() % (loop.shares_ - 1);
    if (!is_caller && fetestexcept(kForwardedFlags) != 0) feclearexcept(kForwardedFlags);
    // Workers take the caller's rounding and flush-to-zero modes, so as to give the same bits.
    femode_t own_mode;
    fegetmode(&own_mode);
    fesetmode(&loop.float_mode_);
    inside_loop = true;
    try {
      for (int i = 0; i < loop.shares_; ++i) loop.drain(loop.cursors_[(first + i) % loop.shares_]);
    } catch (...) {
      if (!loop.failed_.exchange(true)) loop.error = std::current_exception();
    }
    if (const int flags = fetestexcept(kForwardedFlags); flags != 0 && !is_caller)
      loop.raised |= flags;
    hwy::FlushStream();
    inside_loop = false;
    fesetmode(&own_mode);
  }

  const int threads;
  std::exception_ptr error;
  /// Those of `kForwardedFlags` that the workers have raised.
  std::atomic<int> raised{0};

 private:
  static constexpr int kMaxShares = 64;

  struct alignas(64) Cursor {
    std::atomic<int64_t> next;
    int64_t end;
  };

  /// Takes long ranges first and short ones last, so that threads finish together.
  void drain(Cursor& cursor) const {
    int64_t begin = cursor.next.load(std::memory_order_relaxed);
    while (begin < cursor.end && !failed_.load(std::memory_order_relaxed)) {
      const int64_t end = std::min(cursor.end, begin + std::max(grain_, (cursor.end - begin) / 3));
      if (cursor.next.compare_exchange_weak(begin, end, std::memory_order_relaxed)) {
        run_(body_, begin, end);
        begin = cursor.next.load(std::memory_order_relaxed);
      }
    }
  }

  const int shares_;
  const int64_t grain_;
  const void* const body_;
  const Run run_;
  const std::thread::id caller_ = std::this_thread::get_id();
  femode_t float_mode_;
  std::atomic<bool> failed_{false};
  Cursor cursors_[kMaxShares];
};

/// The caller works too. It waits only for workers that have joined, never for one to wake.
class Pool {
 public:
  void run(Loop& loop) {
    const std::unique_lock lock(caller_, std::try_to_lock);
    if (!lock) return Loop::work(&loop);  // another caller has the cores
    add_workers(loop.threads - 1);
    loop_ = &loop;
    state_ = loop.threads - 1;
    ++epoch_;
    epoch_.notify_all();
    Loop::work(&loop);
    state_ &= ~kVacancyMask;
    for (int spins = 0; state_ != 0; ++spins) {
      spins < 4096 ? hwy::Pause() : std::this_thread::yield();
    }
  }

 private:
  // The low half of `state_` counts the workers that may still join; the high half, the busy ones.
  static constexpr uint32_t kVacancyMask = 0xFFFF;
  static constexpr uint32_t kOneBusy = 0x10000;

  void add_workers(int wanted) {
    if (workers_ >= wanted) return;
    const BlockedSignals blocked;
    try {
      for (; workers_ < wanted; ++workers_) {
        std::thread([this, seen = epoch_.load()] { worker_loop(seen); }).detach();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // Fewer threads give the same result.
    }
  }

  [[noreturn]] void worker_loop(uint32_t seen) {
    for (;;) {
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      while (epoch_ == seen && std::chrono::steady_clock::now() < deadline) hwy::Pause();
      epoch_.wait(seen);
      seen = epoch_;
      for (uint32_t state = state_; (state & kVacancyMask) != 0;) {
        if (state_.compare_exchange_weak(state, state - 1 + kOneBusy)) {
          Loop::work(loop_);
          state_ -= kOneBusy;
          break;
        }
      }
    }
  }

  std::mutex caller_;
  int workers_ = 0;
  Loop* loop_ = nullptr;
  std::atomic<uint32_t> state_{0};
  std::atomic<uint32_t> epoch_{0};
};

// It has no destructor, and its workers are detached. A forked child has none, and starts afresh.
constinit Pool pool;
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });

}  // namespace

void set_thread_count(int count) { default_threads = count; }
int thread_count() { return default_threads; }

void for_each_task(const OarlockCall& call, int64_t count,
                   const std::function<void(int64_t)>& task) {
  parallel_each(call, count, kBytesPerTask, task);
}

int threads_for(const OarlockCall& call) {
  if (inside_loop) return 1;
  return call.max_threads > 0 ? std::min(call.max_threads, thread_count()) : thread_count();
}

void run_ranges(const OarlockCall& call, int64_t count, int64_t grain, const void* body,
                void (*run)(const void*, int64_t, int64_t)) {
  const auto threads = static_cast<int>(std::min<int64_t>(threads_for(call), count / grain));
  if (threads <= 1) return run(body, 0, count);
  Loop loop{count, grain, threads, body, run};
  if (call.team != nullptr) {
    call.team(&Loop::work, &loop, threads);
  } else {
    pool.run(loop);
  }
  if (loop.raised != 0) fesetexcept(loop.raised);
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace oarlock::cpu
