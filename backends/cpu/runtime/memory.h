#pragma once

#include <cstddef>
#include <cstdint>

namespace oarlock::cpu {

/// Under AddressSanitizer each request is a heap block of its exact size, so that overruns show.
#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool kExactBlocks = true;
#elif defined(__has_feature)
inline constexpr bool kExactBlocks = __has_feature(address_sanitizer);
#else
inline constexpr bool kExactBlocks = false;
#endif

/// Large blocks lie on huge pages and are reused, since faulting in a fresh output costs more than
/// computing it. Throws `std::bad_alloc`.
void* allocate(size_t bytes);
void release(void* block, size_t bytes) noexcept;
void empty_cache() noexcept;

/// Uninitialised working memory, aligned to a cache line. Small requests come from a per-thread
/// stack, so these must be destroyed in reverse order, on the thread that made them.
class ScratchBytes {
 public:
  explicit ScratchBytes(int64_t count, size_t bytes_each = 1);
  ~ScratchBytes();
  ScratchBytes(const ScratchBytes&) = delete;
  ScratchBytes& operator=(const ScratchBytes&) = delete;

  char* get() const { return data_; }

 private:
  char* data_;
  size_t bytes_;
  size_t* stack_top_ = nullptr;
};

template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : bytes_(count, sizeof(T)) {}

  T* get() const { return reinterpret_cast<T*>(bytes_.get()); }
  T& operator[](int64_t i) const { return get()[i]; }

 private:
  ScratchBytes bytes_;
};

}  // namespace oarlock::cpu
