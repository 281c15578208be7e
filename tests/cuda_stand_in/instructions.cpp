// The back end's PTX instructions, with the layouts that the PTX manual gives them.
#include "cuda/instructions.h"

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <vector>

namespace {

struct alignas(16) Chunk {
  char bytes[16];
};

struct Copy {
  void* to;
  Chunk chunk;
  int batch;
};

/// A copy lands only when it is waited for, which shows up a wait that is missing.
struct Copies {
  std::vector<Copy> pending;
  int batches = 0;
};

std::vector<Chunk> shared_memory;
std::vector<Copies> copies_of_thread;

void require_aligned(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(Chunk) != 0) __builtin_trap();
}

void unpack(float* pair, uint32_t word, bool is_bfloat) {
  for (int e = 0; e < 2; ++e) {
    const auto bits = static_cast<uint16_t>(word >> 16 * e);
    pair[e] = is_bfloat ? __uint_as_float(uint32_t{bits} << 16) : stand_in::widen_half(bits);
  }
}

}  // namespace

void stand_in::reset_shared_memory(size_t bytes) {
  if (bytes == 0) return;
  shared_memory = std::vector<Chunk>(bytes / sizeof(Chunk));
  std::memset(shared_memory.data(), 0xff, bytes);
  copies_of_thread.assign(1024, {});
}

namespace oarlock::cuda {

char* dynamic_shared_memory() { return shared_memory.front().bytes; }

void start_copy(void* shared, const void* global, int bytes) {
  require_aligned(shared);
  require_aligned(global);
  Copies& copies = copies_of_thread[threadIdx.x];
  Copy& copy = copies.pending.emplace_back(shared, Chunk{}, copies.batches);
  std::memcpy(copy.chunk.bytes, global, bytes);
  std::memset(shared, 0xff, sizeof(Chunk));
}

void commit_copies() { ++copies_of_thread[threadIdx.x].batches; }

void wait_for_all_copies_but_latest() {
  Copies& copies = copies_of_thread[threadIdx.x];
  std::erase_if(copies.pending, [&](const Copy& copy) {
    const bool is_due = copy.batch < copies.batches - 1;
    if (is_due) std::memcpy(copy.to, &copy.chunk, sizeof(Chunk));
    return is_due;
  });
}

void load_matrices(uint32_t (&to)[4], const void* row, bool transposes) {
  struct Lane {
    uint32_t* to;
    const uint16_t* row;
    bool transposes;
  } own{to, static_cast<const uint16_t*>(row), transposes};
  require_aligned(row);
  stand_in::meet_warp(&own, [](void* const(&lanes)[32]) {
    const auto lane = [&](int number) { return static_cast<const Lane*>(lanes[number]); };
    for (int l = 0; l < 32; ++l) {
      for (int matrix = 0; matrix < 4; ++matrix) {
        const auto element = [&](int i, int j) -> uint32_t {
          return lane(l)->transposes ? lane(8 * matrix + j)->row[i] : lane(8 * matrix + i)->row[j];
        };
        lane(l)->to[matrix] = element(l / 4, l % 4 * 2) | element(l / 4, l % 4 * 2 + 1) << 16;
      }
    }
  });
}

void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                  bool is_bfloat) {
  struct Lane {
    float* sums;
    const uint32_t* a;
    uint32_t b[2];
    bool is_bfloat;
  } own{sums, a, {b0, b1}, is_bfloat};
  stand_in::meet_warp(&own, [](void* const(&lanes)[32]) {
    float left[16][16];
    float right[8][16];
    for (int l = 0; l < 32; ++l) {
      const Lane& lane = *static_cast<const Lane*>(lanes[l]);
      for (int r = 0; r < 4; ++r) {
        unpack(&left[l / 4 + r % 2 * 8][l % 4 * 2 + r / 2 * 8], lane.a[r], lane.is_bfloat);
        if (r < 2) unpack(&right[l / 4][l % 4 * 2 + r * 8], lane.b[r], lane.is_bfloat);
      }
    }
    for (int l = 0; l < 32; ++l) {
      for (int r = 0; r < 4; ++r) {
        float sum = static_cast<const Lane*>(lanes[l])->sums[r];
        for (int k = 0; k < 16; ++k)
          sum += left[l / 4 + r / 2 * 8][k] * right[l % 4 * 2 + r % 2][k];
        static_cast<const Lane*>(lanes[l])->sums[r] = sum;
      }
    }
  });
}

}  // namespace oarlock::cuda
