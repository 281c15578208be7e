// The limits on cores and memory that cgroups set, read from mock files.

#include "cpu/runtime/cgroup.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace oarlock::test {
namespace {

/// A file system with the files that describe a process's control groups.
class Cgroup : public testing::Test {
 protected:
  Cgroup() { EXPECT_NE(mkdtemp(root.data()), nullptr); }
  ~Cgroup() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const char* text) const {
    std::filesystem::create_directories(root + path.substr(0, path.rfind('/')));
    std::ofstream(root + path) << text << '\n';
  }
  void expect_limits(int64_t cores, int64_t bytes) const {
    EXPECT_EQ(cpu::cgroup_cores(root), cores);
    EXPECT_EQ(cpu::cgroup_bytes(root), bytes);
  }

  std::string root = testing::TempDir() + "oarlock-XXXXXX";
};

TEST_F(Cgroup, Version2TakesTheLeastOfTheEnclosingGroups) {
  expect_limits(INT64_MAX, INT64_MAX);
  write("/proc/self/cgroup", "0::/pod/job");
  write("/proc/self/mountinfo", "30 1 0:26 / /groups rw shared:4 - cgroup2 cgroup2 rw");
  write("/groups/pod/job/cpu.max", "max 100000");
  write("/groups/pod/job/memory.max", "max");
  expect_limits(INT64_MAX, INT64_MAX);
  write("/groups/cpu.max", "800000 100000");
  write("/groups/pod/cpu.max", "250000 100000");
  write("/groups/pod/memory.max", "8589934592");
  expect_limits(3, int64_t{8} << 30);
  write("/groups/pod/job/cpu.max", "1000 100000");
  expect_limits(1, int64_t{8} << 30);
}

TEST_F(Cgroup, Version1MayShowOnlyTheProcesssOwnGroup) {
  write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/box/a\n3:memory:/box/a\n0::/");
  write("/proc/self/mountinfo",
        "31 1 0:27 /box/a /cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
        "32 1 0:27 /box/b /neighbour ro - cgroup cgroup rw,cpu,cpuacct\n"
        "33 1 0:28 /box /memory ro - cgroup cgroup rw,memory");
  write("/neighbour/cpu.cfs_quota_us", "1000");
  write("/neighbour/cpu.cfs_period_us", "100000");
  write("/cpu/cpu.cfs_quota_us", "-1");
  write("/cpu/cpu.cfs_period_us", "100000");
  write("/memory/a/memory.limit_in_bytes", "4096");
  expect_limits(INT64_MAX, 4096);
  write("/cpu/cpu.cfs_quota_us", "200000");
  expect_limits(2, 4096);
}

}  // namespace
}  // namespace oarlock::test
