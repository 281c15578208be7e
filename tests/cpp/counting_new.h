#pragma once

// The test program replaces the global `operator new`, to see the library's hidden allocations
// and to refuse them.

#include <cstdint>

namespace oarlock::test {

/// Totals over all threads since the program started.
int64_t count_of_operator_new();
int64_t bytes_of_operator_new();
int64_t live_blocks_of_operator_new();

/// Refuses one allocation: the one that comes when `count_of_operator_new()` is `count`.
void refuse_operator_new_at(int64_t count);

}  // namespace oarlock::test
