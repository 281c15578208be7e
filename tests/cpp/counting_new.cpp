#include "counting_new.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

constexpr std::align_val_t kPlain{alignof(std::max_align_t)};

std::atomic<int64_t> total_count = 0;
std::atomic<int64_t> total_bytes = 0;
std::atomic<int64_t> live_blocks = 0;
std::atomic<int64_t> refused_count = -1;

void* allocate_or_null(size_t bytes, std::align_val_t alignment) noexcept {
  const int64_t count = total_count.fetch_add(1, std::memory_order_relaxed);
  if (count == refused_count.load(std::memory_order_relaxed)) return nullptr;
  total_bytes.fetch_add(static_cast<int64_t>(bytes), std::memory_order_relaxed);
  void* memory = nullptr;
  const auto boundary = static_cast<size_t>(std::max(alignment, kPlain));
  if (posix_memalign(&memory, boundary, std::max<size_t>(bytes, 1)) != 0) return nullptr;
  live_blocks.fetch_add(1, std::memory_order_relaxed);
  return memory;
}

void release(void* memory) noexcept {
  if (memory != nullptr) live_blocks.fetch_sub(1, std::memory_order_relaxed);
  std::free(memory);
}

}  // namespace

int64_t oarlock::test::count_of_operator_new() { return total_count; }
int64_t oarlock::test::bytes_of_operator_new() { return total_bytes; }
int64_t oarlock::test::live_blocks_of_operator_new() { return live_blocks; }
void oarlock::test::refuse_operator_new_at(int64_t count) { refused_count = count; }

// The array forms call these. The others are all replaced, because a sanitizer brings its own, and
// would see memory from its `new` go to `free`.
void* operator new(size_t bytes, std::align_val_t alignment) {
  if (void* memory = allocate_or_null(bytes, alignment)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes) { return operator new(bytes, kPlain); }
void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  return allocate_or_null(bytes, kPlain);
}
void* operator new(size_t bytes, std::align_val_t alignment, const std::nothrow_t&) noexcept {
  return allocate_or_null(bytes, alignment);
}

void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { release(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { release(memory); }
