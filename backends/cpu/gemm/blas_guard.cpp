#include "cpu/gemm/blas_guard.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

#include <mutex>
#include <new>

namespace oarlock::cpu {
namespace {

/// The library's 32 MiB, and its padding.
constexpr size_t kBufferBytes = size_t{33} << 20;

/// A permit for each thread that may be inside OpenBLAS. `fork` and `exit` first take them all.
sem_t free_permits;
/// Two threads that each took half of the permits would deadlock.
constinit std::mutex taking_all;

/// A signal handler may call `exit` on a thread that has a permit.
constinit thread_local int own_permits = 0;

void take_one() {
  while (sem_wait(&free_permits) != 0) {
    // A signal interrupted the wait.
  }
}

void give_own_back() {
  own_permits = 0;
  sem_post(&free_permits);
}

void take_all() {
  taking_all.lock();
  for (int i = own_permits; i < BlasGuard::kCount; ++i) take_one();
}

void give_all_back() {
  for (int i = own_permits; i < BlasGuard::kCount; ++i) sem_post(&free_permits);
  taking_all.unlock();
}

[[gnu::constructor]] void create_permits() {
  sem_init(&free_permits, 0, BlasGuard::kCount);
  pthread_atfork(take_all, give_all_back, give_all_back);
}

/// This runs after the program's own clean-up, which may still multiply, and before the library's.
[[gnu::destructor]] void drain_permits() { take_all(); }

/// Which callers have their buffer already is not known, so there must be room for them all.
bool has_room_for_buffers() {
  int left = 0;
  sem_getvalue(&free_permits, &left);
  const size_t bytes = (BlasGuard::kCount - left) * kBufferBytes;
  void* probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

}  // namespace

BlasGuard::BlasGuard() {
  take_one();
  own_permits = 1;
  if (has_room_for_buffers()) return;
  give_own_back();
  throw std::bad_alloc();
}

BlasGuard::~BlasGuard() { give_own_back(); }

}  // namespace oarlock::cpu
