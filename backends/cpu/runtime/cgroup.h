#pragma once

#include <cstdint>
#include <string>

// What the control groups of this process allow it, in either version. Tests move the `root` of the
// file system. No limit is INT64_MAX.
namespace oarlock::cpu {

/// The quota of processor time, rounded up to whole cores.
int64_t container_cores(const std::string& root = {});
int64_t container_bytes(const std::string& root = {});

}  // namespace oarlock::cpu
