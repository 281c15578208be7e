#include "cpu/runtime/cgroup.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

namespace oarlock::cpu {
namespace {

std::vector<std::string> parts_of(std::istream&& stream, char separator) {
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

bool lists(const std::string& names, const std::string& name) {
  return (',' + names + ',').find(',' + name + ',') != std::string::npos;
}

/// The process's cgroup in the hierarchy of a controller. v2 has one hierarchy, named "".
std::string own_cgroup(const std::string& root, const std::string& controller) {
  for (const std::string& line : parts_of(std::ifstream(root + "/proc/self/cgroup"), '\n')) {
    const size_t names = line.find(':') + 1;
    const size_t end = line.find(':', names);
    if (end != std::string::npos && lists(line.substr(names, end - names), controller)) {
      return line.substr(end + 1);
    }
  }
  return {};
}

/// The directories of the process's cgroup and of its ancestors, whose limits apply as well.
std::vector<std::string> cgroup_directories(const std::string& root,
                                            const std::string& controller) {
  std::vector<std::string> directories;
  for (const std::string& line : parts_of(std::ifstream(root + "/proc/self/mountinfo"), '\n')) {
    const std::vector<std::string> fields = parts_of(std::istringstream(line), ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (type != "cgroup2" && !(type == "cgroup" && lists(fields.back(), controller))) continue;
    // A container may be shown only the part of the hierarchy that starts at its own group.
    const std::string shown = fields[3] == "/" ? "" : fields[3];
    const std::string group = own_cgroup(root, type == "cgroup" ? controller : "") + '/';
    if (!group.starts_with(shown + '/')) continue;
    for (size_t end = shown.size(); end != std::string::npos; end = group.find('/', end + 1)) {
      directories.push_back(root + fields[4] + group.substr(shown.size(), end - shown.size()) +
                            '/');
    }
  }
  return directories;
}

/// The positive number in that field of a file. "max", -1 and a missing file give 0.
int64_t number_in(const std::string& path, int field = 0) {
  std::ifstream file(path);
  int64_t number = 0;
  for (int i = 0; i <= field; ++i) file >> number;
  return file ? std::max<int64_t>(number, 0) : 0;
}

}  // namespace

int64_t cgroup_cores(const std::string& root) {
  int64_t cores = INT64_MAX;
  const auto obey = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) cores = std::min(cores, (quota - 1) / period + 1);
  };
  for (const std::string& directory : cgroup_directories(root, "cpu")) {
    obey(number_in(directory + "cpu.max"), number_in(directory + "cpu.max", 1));
    obey(number_in(directory + "cpu.cfs_quota_us"), number_in(directory + "cpu.cfs_period_us"));
  }
  return cores;
}

int64_t cgroup_bytes(const std::string& root) {
  int64_t bytes = INT64_MAX;
  for (const std::string& directory : cgroup_directories(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (const int64_t limit = number_in(directory + file)) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace oarlock::cpu
