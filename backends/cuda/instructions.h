#pragma once

#include <cstdint>

// The PTX instructions that CUDA C++ has no function for, all from sm_80 on. For another compiler
// they are only declared, and the stand-in in the tests defines them.
namespace oarlock::cuda {

#ifdef __CUDACC__
#define OARLOCK_SHARED_ADDRESS(pointer) static_cast<uint32_t>(__cvta_generic_to_shared(pointer))

__device__ __forceinline__ char* dynamic_shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}

__device__ __forceinline__ const char* in_register(const char* address) {
  asm("" : "+l"(address));
  return address;
}

__device__ __forceinline__ const char* row_at(const char* global, int32_t row, int32_t stride) {
  const char* address;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(row), "r"(stride), "l"(global));
  __builtin_assume(__isGlobal(address));
  return address;
}

__device__ __forceinline__ void start_copy(void* shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(OARLOCK_SHARED_ADDRESS(shared)), "l"(global), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;"); }

__device__ __forceinline__ void wait_for_all_copies_but_latest() {
  asm volatile("cp.async.wait_group 1;" ::: "memory");
}

__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], const void* row, bool transposes) {
  if (transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(OARLOCK_SHARED_ADDRESS(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(OARLOCK_SHARED_ADDRESS(row))
                 : "memory");
  }
}

__device__ __forceinline__ void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                             uint32_t b1, bool is_bfloat) {
#define OARLOCK_MMA(type)                                                             \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if (is_bfloat) {
    OARLOCK_MMA("bf16");
  } else {
    OARLOCK_MMA("f16");
  }
}
#else
/// Pins an address in a register, or nvcc would recompute it for each load of a loop.
inline const char* in_register(const char* address) { return address; }
/// `mad.wide`: one instruction, where nvcc would widen the stride first and take five.
inline const char* row_at(const char* global, int32_t row, int32_t stride) {
  return global + int64_t{row} * stride;
}
/// The block's `Kernel::kSharedBytes`.
char* dynamic_shared_memory();
/// `cp.async`: fills 16 aligned bytes, with `bytes` from global memory and then zeros.
void start_copy(void* shared, const void* global, int bytes);
/// `cp.async.commit_group` and `cp.async.wait_group 1`.
void commit_copies();
void wait_for_all_copies_but_latest();
/// `ldmatrix`: four 8 by 8 matrices of 16-bit elements. Lane `l` names row `l % 8` of matrix
/// `l / 8`. Of each matrix, or its transpose, it gets two elements of row `l / 4`.
void load_matrices(uint32_t (&to)[4], const void* row, bool transposes);
/// `mma.m16n8k16`: a warp adds a [16, 16] matrix times the transpose of an [8, 16] one.
void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                  bool is_bfloat);
#endif

}  // namespace oarlock::cuda
