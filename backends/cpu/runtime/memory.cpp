#include "cpu/runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <fstream>
#include <mutex>
#include <new>
#include <thread>

#include "cpu/runtime/cgroup.h"
#include "cpu/runtime/signals.h"

namespace oarlock::cpu {
namespace {

constexpr size_t kCacheLine = 64;
constexpr std::align_val_t kAlignment{kCacheLine};
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kAlignFrom = 1024;  // aligned `new` is too slow for tiny tensors
constexpr size_t kCacheFrom = size_t{64} << 10;
constexpr size_t kStackBytes = kHugePage - kCacheFrom;
/// The size of the cache where mappings count against a limit: about what `malloc` wastes.
constexpr size_t kCappedCacheBytes = size_t{4} << 20;
/// A cache up to this size is left alone. It is the largest block that glibc's `malloc` reuses.
constexpr size_t kSmallCacheBytes = size_t{32} << 20;
/// Memory that no call has needed for this long goes back to the system.
constexpr std::chrono::seconds kIdleTime{2};

constexpr size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

/// The memory of the machine or of the container, whichever is less.
size_t usable_bytes(bool with_swap) {
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) return cgroup_bytes();
  return std::min<size_t>(machine.totalram * machine.mem_unit, cgroup_bytes()) +
         (with_swap ? machine.totalswap * machine.mem_unit : 0);
}

const size_t kUsableBytes = usable_bytes(false);

const bool kIsOvercommitOff = std::ifstream("/proc/sys/vm/overcommit_memory").get() == '2';

/// Whether a mapping can make another fail merely by existing, as under `ulimit -v`.
bool are_mappings_capped() {
  const auto is_set = [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  return kIsOvercommitOff || is_set(RLIMIT_AS) || is_set(RLIMIT_DATA);
}

/// Starts a detached thread that takes no signals. `std::thread` would give it a `malloc` arena.
bool start_background_thread(void* (*run)(void*), void* argument) {
  const BlockedSignals blocked;
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, run, argument) == 0;
  if (started) pthread_detach(thread);
  return started;
}

/// Eight sizes for each doubling, so that similar shapes share blocks.
size_t size_class(size_t bytes) {
  return round_up(bytes, std::min(std::bit_floor(bytes) / 8, kHugePage));
}

void* map_block(size_t bytes) {
  const size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (slack == 0) return mapped;
  // Mappings grow downwards, so the highest aligned address is the likeliest to adjoin the previous
  // block, with which this one can then be coalesced.
  const size_t head = kHugePage - reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* block = static_cast<char*>(mapped) + head;
  munmap(mapped, head);
  if (head < slack) munmap(block + bytes, slack - head);
  madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

/// Freed blocks, oldest first. They hold at most an eighth of the usable memory, and at most twice
/// the program's peak use. Large ones are split and coalesced, so that a program with many sizes
/// does not keep a set of blocks for each.
///
/// Other allocators cannot ask for this memory back, so it yields to them in three ways:
/// - Where mappings are capped, next to nothing is kept.
/// - Beyond `kSmallCacheBytes`, pages get MADV_FREE, so the kernel takes them if it runs short.
/// - Beyond that size too, a trimmer thread unmaps idle blocks, and ends once the cache is empty.
class BlockCache {
 public:
  void* allocate(size_t bytes) {
    // With overcommit the mapping could succeed, and the process be killed as it fills it.
    if (bytes > kUsableBytes && bytes > usable_bytes(true)) throw std::bad_alloc();
    const std::lock_guard lock(mutex_);
    void* block = reuse(bytes);
    if (block == nullptr) block = map_block(bytes);
    if (block == nullptr) {
      shrink_to(0);
      block = map_block(bytes);
    }
    if (block == nullptr) throw std::bad_alloc();
    live_bytes_ += bytes;
    unused_bytes_ = std::min(unused_bytes_, idle_bytes_);
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
    return block;
  }

  void release(void* block, size_t bytes) {
    const std::lock_guard lock(mutex_);
    live_bytes_ -= bytes;
    const size_t limit = capacity_after_release(bytes);
    if (bytes > limit) {
      munmap(block, bytes);
      shrink_to(limit);
      return;
    }
    shrink_to(limit - bytes);
    Block freed{static_cast<char*>(block), bytes, bytes};
    for (int i = count_ - 1; i >= 0 && bytes >= kHugePage; --i) {
      const Block other = idle_[i];
      const bool touches =
          other.data + other.bytes == freed.data || other.data == freed.data + freed.bytes;
      if (touches && other.is_large) {
        freed = {std::min(freed.data, remove(i).data), freed.bytes + other.bytes,
                 freed.held + other.held};
      }
    }
    freed.is_large = bytes >= kHugePage;
    if (count_ == kMaxBlocks) shrink_to(idle_bytes_ - 1);
    idle_[count_++] = freed;
    idle_bytes_ += freed.bytes;
    if (idle_bytes_ <= kSmallCacheBytes) return;
    madvise_free();
    if (!has_trimmer_) {
      unused_bytes_ = idle_bytes_;
      has_trimmer_ = start_background_thread(trim_until_empty, this);
    }
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
    peak_bytes_ = live_bytes_;
  }

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

  /// After `fork`. The child has no trimmer, and each page that it kept would cost the parent a
  /// copy-on-write fault.
  void unlock_in_child() {
    shrink_to(0);
    has_trimmer_ = false;
    mutex_.unlock();
  }

 private:
  struct Block {
    char* data;
    size_t bytes;
    /// At most this many of its bytes have not had MADV_FREE.
    size_t held = 0;
    /// Whether it is made of large blocks, which lie on huge pages.
    bool is_large = false;
  };
  static constexpr int kMaxBlocks = 256;

  size_t capacity_after_release(size_t bytes) {
    // A cap may be set at any time, but two system calls for each small block would be too slow.
    bytes_since_check_ += bytes;
    if (bytes_since_check_ >= kCappedCacheBytes) {
      is_capped_ = are_mappings_capped();
      bytes_since_check_ = 0;
    }
    return std::min(is_capped_ ? kCappedCacheBytes : kUsableBytes / 8, 2 * peak_bytes_);
  }

  /// Applies MADV_FREE to all but the newest blocks. The pages stay mapped, and a write takes them
  /// back with no fault.
  void madvise_free() {
    size_t held = 0;
    for (int i = count_ - 1; i >= 0; --i) {
      Block& block = idle_[i];
      // Small pages are slow to take back: with 100 blocks of 1 MiB, calls became 40% slower.
      const size_t spared = std::max(kSmallCacheBytes, block.is_large ? 0 : kUsableBytes / 64);
      if (block.held > 0 && held + block.held > spared) {
        madvise(block.data, block.bytes, MADV_FREE);
        block.held = 0;
      }
      held += block.held;
    }
  }

  static void* trim_until_empty(void* self) {
    do {
      std::this_thread::sleep_for(kIdleTime);
    } while (static_cast<BlockCache*>(self)->trim());
    return nullptr;
  }

  /// Unmaps as much as no call has needed since the last time. Returns whether any is left.
  bool trim() {
    const std::lock_guard lock(mutex_);
    size_t excess = std::min(unused_bytes_, idle_bytes_);
    while (count_ > 0 && idle_[0].bytes <= excess) {
      excess -= idle_[0].bytes;
      shrink_to(idle_bytes_ - 1);
    }
    // Calls may be using only the end of a large block.
    if (const size_t head = excess / kHugePage * kHugePage; head > 0) {
      munmap(idle_[0].data, head);
      idle_[0].data += head;
      shorten(idle_[0], head);
    }
    unused_bytes_ = idle_bytes_;
    has_trimmer_ = count_ > 0;
    return has_trimmer_;
  }

  void shorten(Block& block, size_t bytes) {
    idle_bytes_ -= bytes;
    block.bytes -= bytes;
    block.held = std::min(block.held, block.bytes);
  }

  /// The best fit, and among equals the newest.
  void* reuse(size_t bytes) {
    int best = -1;
    for (int i = count_ - 1; i >= 0; --i) {
      if (idle_[i].bytes == bytes) return remove(i).data;
      const bool splits = bytes >= kHugePage && idle_[i].bytes > bytes;
      if (splits && (best < 0 || idle_[i].bytes < idle_[best].bytes)) best = i;
    }
    if (best < 0) return nullptr;
    shorten(idle_[best], bytes);
    return idle_[best].data + idle_[best].bytes;
  }

  Block remove(int i) {
    const Block block = idle_[i];
    std::copy(idle_ + i + 1, idle_ + count_--, idle_ + i);
    idle_bytes_ -= block.bytes;
    return block;
  }

  void shrink_to(size_t bytes) {
    while (idle_bytes_ > bytes) {
      const Block block = remove(0);
      munmap(block.data, block.bytes);
    }
  }

  std::mutex mutex_;
  Block idle_[kMaxBlocks] = {};
  int count_ = 0;
  size_t idle_bytes_ = 0;
  size_t live_bytes_ = 0;
  size_t peak_bytes_ = 0;
  /// The least that `idle_bytes_` has been since the last trim.
  size_t unused_bytes_ = 0;
  size_t bytes_since_check_ = 0;
  bool is_capped_ = false;
  bool has_trimmer_ = false;
};

// It has no destructor, so tensors may outlive static objects, and no initialisation guard that a
// `fork` could find locked.
constinit BlockCache cache;
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { cache.lock(); }, [] { cache.unlock(); }, [] { cache.unlock_in_child(); });

struct ThreadStack {
  char* data = nullptr;
  size_t top = 0;
};
constinit thread_local ThreadStack thread_stack;

/// A key's destructor runs after those of thread-local objects, which may still make calls.
const pthread_key_t kStackKey = [] {
  pthread_key_t key{};
  pthread_key_create(&key, [](void* data) {
    munmap(data, kStackBytes);
    thread_stack = {};
  });
  return key;
}();

bool is_cached(size_t bytes) { return !kExactBlocks && bytes >= kCacheFrom; }
bool is_aligned(size_t bytes) { return kExactBlocks || bytes >= kAlignFrom; }

}  // namespace

void* allocate(size_t bytes) {
  if (is_cached(bytes)) return cache.allocate(size_class(bytes));
  if (is_aligned(bytes)) return operator new(bytes, kAlignment);
  return operator new(bytes);
}

void release(void* block, size_t bytes) noexcept {
  if (is_cached(bytes)) return cache.release(block, size_class(bytes));
  if (is_aligned(bytes)) return operator delete(block, kAlignment);
  operator delete(block);
}

void empty_cache() noexcept { cache.clear(); }

ScratchBytes::ScratchBytes(int64_t count, size_t bytes_each) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, bytes_each, &bytes) || bytes < 0) throw std::bad_alloc();
  bytes_ = round_up(bytes, kCacheLine);
  ThreadStack& stack = thread_stack;
  if (kExactBlocks || bytes_ > kStackBytes - stack.top) {
    bytes_ = kExactBlocks ? bytes : std::max(bytes_, kCacheFrom);
    data_ = static_cast<char*>(allocate(bytes_));
    return;
  }
  if (stack.data == nullptr) {
    stack.data = static_cast<char*>(map_block(kStackBytes));
    if (stack.data == nullptr) throw std::bad_alloc();
    pthread_setspecific(kStackKey, stack.data);
  }
  data_ = stack.data + stack.top;
  stack.top += bytes_;
  stack_top_ = &stack.top;
}

ScratchBytes::~ScratchBytes() {
  if (stack_top_ != nullptr) {
    *stack_top_ -= bytes_;
  } else {
    release(data_, bytes_);
  }
}

}  // namespace oarlock::cpu
