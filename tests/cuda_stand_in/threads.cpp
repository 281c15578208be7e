// Runs a grid on one thread of the host. A thread of a block that must wait for others is parked
// on a stack of its own. STAND_IN_REVERSED=1 runs blocks and threads from last to first, so a
// result that depends on their order shows.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

dim3 threadIdx;
dim3 blockIdx;

/// Saves the registers and the stack pointer, and resumes another stack. `swapcontext` would make
/// two system calls each time.
extern "C" void stand_in_switch(void** saved, void* resumed);
asm(R"(
  .pushsection .text
  .globl stand_in_switch
  .hidden stand_in_switch
stand_in_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace stand_in {
namespace {

constexpr unsigned kMostThreads = 1024;
constexpr unsigned kWarp = 32;
constexpr size_t kStackWords = 16 << 10;

struct Parked {
  void* stack = nullptr;
  bool may_go = false;
  /// Of the shuffle that it waits in; no members at a barrier.
  unsigned members = 0;
  uint32_t offered = 0;
  uint32_t received = 0;
  int distance = 0;
};

struct Block {
  void (*call)(const void*);
  const void* kernel;
  unsigned size;
  bool is_reversed;
  unsigned started = 0;
  unsigned finished = 0;
  unsigned at_barrier = 0;

  unsigned thread(unsigned turn) const { return is_reversed ? size - 1 - turn : turn; }
};

Block block;
Parked parked[kMostThreads];
void* scheduler = nullptr;
/// Stacks that stand in `serve` with no thread.
void* idle[kMostThreads];
unsigned idle_count = 0;
alignas(16) void* stacks[kMostThreads][kStackWords];
unsigned stack_count = 0;

[[noreturn]] void die(const char* complaint) {
  std::fprintf(stderr, "CUDA stand-in: block %u: %s\n", blockIdx.x, complaint);
  std::abort();
}

[[noreturn]] void serve() {
  while (true) {
    while (block.started < block.size) {
      threadIdx.x = block.thread(block.started++);
      block.call(block.kernel);
      ++block.finished;
    }
    stand_in_switch(&idle[idle_count++], scheduler);
  }
}

void* idle_stack() {
  if (idle_count > 0) return idle[--idle_count];
  // Six registers, the address to return to, and the slot that a call would have filled.
  void** top = stacks[stack_count++] + kStackWords - 8;
  top[6] = reinterpret_cast<void*>(serve);
  return top;
}

void park() { stand_in_switch(&parked[threadIdx.x].stack, scheduler); }

void run_block() {
  while (block.started < block.size) stand_in_switch(&scheduler, idle_stack());
  while (block.finished < block.size) {
    bool has_moved = false;
    for (unsigned turn = 0; turn < block.size; ++turn) {
      Parked& thread = parked[block.thread(turn)];
      if (!thread.may_go) continue;
      thread.may_go = false;
      has_moved = true;
      threadIdx.x = block.thread(turn);
      stand_in_switch(&scheduler, thread.stack);
    }
    if (!has_moved) die("threads wait for others that will never come");
  }
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, void (*call)(const void*), const void* kernel,
                   size_t bytes) {
  static const bool kIsReversed = std::getenv("STAND_IN_REVERSED") != nullptr;
  const dim3 grid = config.gridDim;
  const dim3 shape = config.blockDim;
  if (grid.x == 0 || grid.x > INT32_MAX || shape.x == 0 || shape.x > kMostThreads ||
      grid.y * grid.z * shape.y * shape.z != 1) {
    return cudaErrorInvalidConfiguration;
  }
  std::vector<std::max_align_t> copy(bytes / sizeof(std::max_align_t) + 1);
  std::memcpy(copy.data(), kernel, bytes);
  return enqueue(config.stream, [=] {
    for (unsigned turn = 0; turn < grid.x; ++turn) {
      blockIdx.x = kIsReversed ? grid.x - 1 - turn : turn;
      reset_shared_memory(config.dynamicSmemBytes);
      block = {call, copy.data(), shape.x, kIsReversed};
      run_block();
    }
  });
}

void meet_warp(void* own, void (*work)(void* const (&lanes)[kWarp])) {
  static void* given[kMostThreads / kWarp][kWarp];
  static unsigned arrivals[kMostThreads / kWarp];
  const unsigned warp = threadIdx.x / kWarp;
  given[warp][threadIdx.x % kWarp] = own;
  if (++arrivals[warp] == kWarp) {
    arrivals[warp] = 0;
    work(given[warp]);
    for (unsigned lane = 0; lane < kWarp; ++lane) parked[warp * kWarp + lane].may_go = true;
  }
  park();
}

}  // namespace stand_in

using namespace stand_in;

void __syncthreads() {
  if (++block.at_barrier == block.size) {
    block.at_barrier = 0;
    for (unsigned thread = 0; thread < block.size; ++thread) parked[thread].may_go = true;
  }
  park();
}

uint32_t __shfl_xor_sync(unsigned members, uint32_t value, int distance) {
  const unsigned lane = threadIdx.x % kWarp;
  Parked* warp = parked + (threadIdx.x - lane);
  if ((members >> lane & members >> (lane ^ distance) & 1) == 0) {
    die("a shuffle involves a thread outside its mask");
  }
  warp[lane].members = members;
  warp[lane].offered = value;
  warp[lane].distance = distance;
  const auto holds_for_all = [&](const auto& holds) {
    for (unsigned left = members; left != 0;) {
      const int other = block.is_reversed ? __builtin_ctz(left) : 31 - __builtin_clz(left);
      if (!holds(other)) return false;
      left ^= 1U << other;
    }
    return true;
  };
  if (holds_for_all([&](int other) { return warp[other].members == members; })) {
    holds_for_all([&](int other) {
      warp[other].received = warp[other ^ warp[other].distance].offered;
      warp[other].members = 0;
      return warp[other].may_go = true;
    });
  }
  park();
  return warp[lane].received;
}
