// OpenMP hangs in a forked child, so the pool is our own.
#include "cpu/threads.h"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "cpu/cpu_backend.h"

namespace oarlock::cpu {
namespace {

/// Long enough to bridge back-to-back calls, short enough not to rob another library's threads.
constexpr std::chrono::microseconds kSpinTime{100};

thread_local bool inside_loop = false;

int allowed_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMaxThreads;
}

std::atomic<int> default_threads{allowed_cores()};

struct Loop {
  int64_t count;
  int64_t grain;
  int threads;
  const void* body;
  void (*run)(const void*, int64_t, int64_t);
  std::atomic<int64_t> next{0};
  std::atomic_flag failed{};
  std::exception_ptr error{};

  /// Takes long ranges first and short ones last, so that threads finish together.
  static void work(void* data) {
    Loop& loop = *static_cast<Loop*>(data);
    inside_loop = true;
    try {
      int64_t begin = loop.next.load(std::memory_order_relaxed);
      while (begin < loop.count) {
        const int64_t share = (loop.count - begin) / (int64_t{2} * loop.threads);
        const int64_t end = std::min(loop.count, begin + std::max(loop.grain, share));
        if (loop.next.compare_exchange_weak(begin, end, std::memory_order_relaxed)) {
          loop.run(loop.body, begin, end);
          begin = loop.next.load(std::memory_order_relaxed);
        }
      }
    } catch (...) {
      loop.next = loop.count;
      if (!loop.failed.test_and_set()) loop.error = std::current_exception();
    }
    hwy::FlushStream();
    inside_loop = false;
  }
};

/// The caller works too, and waits only for workers that have joined, never for one to wake.
class Pool {
 public:
  /// Never destroyed: its workers are detached. A forked child has none, and starts afresh.
  static Pool& instance() {
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { new (&instance()) Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void run(Loop& loop) {
    const std::unique_lock lock(caller_, std::try_to_lock);
    if (!lock) return Loop::work(&loop);  // another caller has the cores
    hire(loop.threads - 1);
    loop_ = &loop;
    state_ = loop.threads - 1;
    ++epoch_;
    epoch_.notify_all();
    Loop::work(&loop);
    state_ &= ~kSeatMask;
    for (int spins = 0; state_ != 0; ++spins) {
      spins < 4096 ? hwy::Pause() : std::this_thread::yield();
    }
  }

 private:
  // `state_` holds the free seats in its low half, and the workers at work in its high half.
  static constexpr uint32_t kSeatMask = 0xFFFF;
  static constexpr uint32_t kOneAtWork = 0x10000;

  void hire(int wanted) {
    try {
      for (; workers_ < wanted; ++workers_) {
        std::thread([this, seen = epoch_.load()] { serve(seen); }).detach();
      }
    } catch (const std::system_error&) {
      return;  // fewer threads give the same result
    }
  }

  [[noreturn]] void serve(uint32_t seen) {
    for (;;) {
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      while (epoch_ == seen && std::chrono::steady_clock::now() < deadline) hwy::Pause();
      epoch_.wait(seen);
      seen = epoch_;
      for (uint32_t state = state_; (state & kSeatMask) != 0;) {
        if (state_.compare_exchange_weak(state, state - 1 + kOneAtWork)) {
          Loop::work(loop_);
          state_ -= kOneAtWork;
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

}  // namespace

void set_thread_count(int count) { default_threads = count; }
int thread_count() { return default_threads; }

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
    Pool::instance().run(loop);
  }
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace oarlock::cpu
