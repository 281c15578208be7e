#pragma once

#include <cstdint>

// Many virtual machines disable speculative store bypass: a load waits until the address of every
// earlier store is known. A loop that stores through an index that it has just loaded then runs at
// half speed, unless it loads several indices first.
namespace oarlock::cpu {

inline constexpr int kReadAhead = 8;

/// Calls `use(i, claim(read(i)))` for each i in order, but takes eight through each stage at a
/// time.
template <class Read, class Claim, class Use>
[[gnu::always_inline]] inline void for_each_read_ahead(int64_t begin, int64_t end, Read read,
                                                       Claim claim, Use use) {
  for (; begin + kReadAhead <= end; begin += kReadAhead) {
    decltype(read(0)) keys[kReadAhead];
    decltype(claim(read(0))) claimed[kReadAhead];
#pragma GCC unroll 8
    for (int j = 0; j < kReadAhead; ++j) keys[j] = read(begin + j);
#pragma GCC unroll 8
    for (int j = 0; j < kReadAhead; ++j) claimed[j] = claim(keys[j]);
#pragma GCC unroll 8
    for (int j = 0; j < kReadAhead; ++j) use(begin + j, claimed[j]);
  }
  for (; begin < end; ++begin) use(begin, claim(read(begin)));
}

template <class Read, class Use>
[[gnu::always_inline]] inline void for_each_read_ahead(int64_t begin, int64_t end, Read read,
                                                       Use use) {
  for_each_read_ahead(begin, end, read, [](auto key) { return key; }, use);
}

}  // namespace oarlock::cpu
