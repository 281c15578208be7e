#pragma once

#include <cstring>
#include <type_traits>

#include "cuda/loops.h"

// Launching kernels. A kernel is a struct of its parameters with a call operator.
namespace oarlock::cuda {

#define OARLOCK_DEVICE __device__ __forceinline__
#define OARLOCK_NOINLINE __device__ __attribute__((noinline))

/// The second launch bound, which caps registers: 4 blocks per SM leave a thread 64. A kernel that
/// would spill much at that, by `ptxas -v` for sm_90, sets its own.
template <class Kernel>
constexpr int kResidentBlocks = 4;
template <class Kernel>
  requires requires { Kernel::kResidentBlocks; }
constexpr int kResidentBlocks<Kernel> = Kernel::kResidentBlocks;

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Kernel>)
    run_kernel(const __grid_constant__ Kernel kernel) {
  kernel();
}

template <class Kernel>
void launch_blocks(const Queue& queue, int64_t blocks, const Kernel& kernel) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) throw Failure{OARLOCK_OUT_OF_MEMORY};
  cudaLaunchConfig_t config{};
  config.gridDim.x = static_cast<unsigned>(blocks);
  config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
  config.blockDim.x = kBlockThreads;
  config.stream = queue.stream;
  if constexpr (requires { Kernel::kSharedBytes; }) {
    config.dynamicSmemBytes = Kernel::kSharedBytes;
    check(cudaFuncSetAttribute(run_kernel<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               Kernel::kSharedBytes),
          "cudaFuncSetAttribute");
  }
  check(cudaLaunchKernelEx(&config, run_kernel<Kernel>, kernel), "cudaLaunchKernelEx");
}

OARLOCK_DEVICE int64_t thread_index() {
  return static_cast<int64_t>(blockIdx.x) * kBlockThreads + threadIdx.x;
}

template <class Kernel>
struct PerThread : Kernel {
  OARLOCK_DEVICE void operator()() const {
    if (thread_index() < Kernel::count) Kernel::operator()(thread_index());
  }
};

/// Runs `kernel.count` steps. A kernel with `kSteps` finds that many for each thread itself, and
/// any other is called with the index of one.
template <class Kernel>
void launch(const Queue& queue, const Kernel& kernel) {
  if constexpr (requires { Kernel::kSteps; }) {
    launch_blocks(queue, ceil_div(kernel.count, kBlockThreads * Kernel::kSteps), kernel);
  } else {
    launch_blocks(queue, ceil_div(kernel.count, kBlockThreads), PerThread<Kernel>{kernel});
  }
}

/// This thread's U steps out of `count`, a block apart so that a warp's accesses are adjacent.
/// Those past the end repeat the last step, so loads need no guard.
template <int U>
struct Steps {
  OARLOCK_DEVICE explicit Steps(int64_t count)
      : first(static_cast<int64_t>(blockIdx.x) * (U * kBlockThreads) + threadIdx.x), count(count) {
#pragma unroll
    for (int u = 0; u < U; ++u) number[u] = min64(first + u * kBlockThreads, count - 1);
  }
  OARLOCK_DEVICE bool has(int u) const { return first + u * kBlockThreads < count; }

  int64_t first;
  int64_t count;
  int64_t number[U];
};

/// The lanes of this thread's subwarp: `1 << subwarp_shift` adjacent threads, at most 32.
OARLOCK_DEVICE unsigned subwarp_mask(int subwarp_shift) {
  const int threads = 1 << subwarp_shift;
  return ~0U >> (32 - threads) << (threadIdx.x & (32 - threads));
}

/// A butterfly reduction over a subwarp.
template <class State, class Combine>
OARLOCK_DEVICE State subwarp_reduce(State state, int subwarp_shift, const Combine& combine) {
  constexpr int kWords = sizeof(State) / 4;
  const unsigned mask = subwarp_mask(subwarp_shift);
#pragma unroll 1
  for (int distance = 1; distance < 1 << subwarp_shift; distance *= 2) {
    uint32_t words[kWords];
    memcpy(words, &state, sizeof state);
#pragma unroll
    for (uint32_t& word : words) word = __shfl_xor_sync(mask, word, distance);
    State other;
    memcpy(&other, words, sizeof other);
    state = combine(state, other);
  }
  return state;
}

/// Picks a vector width: calls `use` with the largest power of two in the mask `kWidths` that
/// `fits`, or else with 1.
template <unsigned kWidths, int kWidth = kPackBytes, class Fits, class Use>
void with_width(const Fits& fits, const Use& use) {
  if constexpr (kWidth == 1) {
    use(std::integral_constant<int, 1>());
  } else {
    if constexpr ((kWidths & kWidth) != 0) {
      if (fits(kWidth)) return use(std::integral_constant<int, kWidth>());
    }
    with_width<kWidths, kWidth / 2>(fits, use);
  }
}

/// Calls `use` with a value of the type in which a `dtype` is computed.
template <class Use>
void with_compute_type(OarlockDType dtype, const Use& use) {
  dtype == OARLOCK_FLOAT64 ? use(double{}) : is_float(dtype) ? use(float{}) : use(int64_t{});
}

template <class Use>
void with_float_type(OarlockDType dtype, const Use& use) {
  dtype == OARLOCK_FLOAT64 ? use(double{}) : use(float{});
}

}  // namespace oarlock::cuda
