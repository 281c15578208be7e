#pragma once

#include <cstdint>
#include <string>

// The limits that cgroups, v1 or v2, put on this process, as in a container. INT64_MAX is no limit.
// Tests pass a mock file system as `root`.
namespace oarlock::cpu {

/// The CPU quota, rounded up to whole cores.
int64_t cgroup_cores(const std::string& root = {});
int64_t cgroup_bytes(const std::string& root = {});

}  // namespace oarlock::cpu
