#pragma once

// The test program replaces the global `operator new`, to see the library's hidden allocations.

#include <cstdint>

namespace oarlock::test {

/// Totals over all threads since the program started.
int64_t count_of_operator_new();
int64_t bytes_of_operator_new();

}  // namespace oarlock::test
