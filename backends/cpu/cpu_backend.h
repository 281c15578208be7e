#pragma once

#include <functional>
#include <string>
#include <vector>

#include "oarlock/backend.h"

// What the core sees of the CPU back end: its table, and the settings that only a CPU has.
namespace oarlock::cpu {

const OarlockBackend& backend();

/// A fused kernel that only the CPU has: exp(a - b) * c, on the operands of an `OarlockMapArgs`.
inline constexpr const char* kScaledExp = "scaled_exp";

inline constexpr int kMaxThreads = 1024;
void set_thread_count(int count);
int thread_count();
void for_each_task(const OarlockCall& call, int64_t count,
                   const std::function<void(int64_t)>& task);

std::vector<std::string> simd_targets();
/// `rank` is an index into `simd_targets()`.
void choose_simd_target(size_t rank);

}  // namespace oarlock::cpu
