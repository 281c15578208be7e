#include "core/backends.h"

#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstring>
#include <fstream>
#include <memory>
#include <system_error>

#include "core/fail.h"
#include "cpu/cpu_backend.h"

namespace oarlock {
namespace {

constexpr int kMaxBackends = 64;
constexpr const char* kShippedFolder = "/oarlock-backends/";

struct Plugin {
  void* library;
  std::string path;
  /// At this version's size, with null for the slots that an older plug-in lacks.
  OarlockBackend table;
};

// Each entry is set once, by compare-and-swap, so no lock can be held across a `fork`. Entry 0 is
// unused: that number is the CPU's.
constinit std::atomic<const Plugin*> plugins[kMaxBackends];

template <class... Values>
[[noreturn]] void refuse(const std::string& path, std::format_string<const Values&...> reason,
                         const Values&... values) {
  fail<ValueError>("load_backend", "\"{}\" {}", path, formatted(reason, values...));
}

bool is_valid_name(std::string_view name) {
  return !name.empty() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

void require_slots(const std::string& path, const OarlockBackend& table) {
  const bool checks_on_host = table.await_checks == nullptr;
  const std::pair<const char*, bool> slots[] = {
      {"device_count", table.device_count},
      {"allocate", table.allocate},
      {"release", table.release},
      {"upload", table.upload},
      {"download", table.download},
      {"destroy_stream", table.destroy_stream || !table.create_stream},
      {"synchronize", table.synchronize},
      {"copy", table.copy},
      {"map", table.map},
      {"reduce", table.reduce},
      {"gather", table.gather},
      {"scatter", table.scatter},
      {"gemm", table.gemm},
      {"queue_resolve", table.queue_resolve || checks_on_host},
      {"queue_offsets", table.queue_offsets || checks_on_host},
      {"take_fault", table.take_fault || checks_on_host},
      {"capture_of", table.capture_of || checks_on_host},
      {"mark", table.mark || checks_on_host},
      {"follow_mark", table.follow_mark || checks_on_host},
      {"release_mark", table.release_mark || checks_on_host},
      {"forget_offsets", table.forget_offsets || !table.survey_offsets}};
  for (const auto& [name, is_filled] : slots) {
    if (!is_filled) refuse(path, "leaves the slot {} empty, but a back end needs it", name);
  }
}

OarlockBackend checked_table(const std::string& path, void* library) {
  const auto entry =
      reinterpret_cast<decltype(&oarlock_backend)>(dlsym(library, "oarlock_backend"));
  if (entry == nullptr) refuse(path, "is not a back end: it has no function oarlock_backend");
  const OarlockBackend* given = entry();
  if (given == nullptr) refuse(path, "is not a back end: its oarlock_backend returned null");
  if (given->major_version != OARLOCK_BACKEND_MAJOR) {
    refuse(
        path,
        "was built for version {}.{} of the back-end interface, but this library has version {}.{}",
        given->major_version, given->minor_version, OARLOCK_BACKEND_MAJOR, OARLOCK_BACKEND_MINOR);
  }
  OarlockBackend table{};
  std::memcpy(&table, given, std::min(given->size, sizeof table));
  if (table.name == nullptr || !is_valid_name(table.name)) {
    refuse(path, "must name its back end with lower-case letters, digits and '_'");
  }
  if (std::string_view(table.name) == cpu::backend().name) refuse(path, "takes the CPU's name");
  require_slots(path, table);
  return table;
}

/// The absolute path with symlinks resolved. Empty if there is no such file.
std::string canonical_path(const char* path) {
  char whole[PATH_MAX];
  return realpath(path, whole) != nullptr ? whole : "";
}

/// `dlopen` maps a library without checking its length, so a truncated one would crash the process.
bool is_truncated(const std::string& path, uint64_t length) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](auto& part) {
    return file.read(reinterpret_cast<char*>(&part), sizeof part).good();
  };
  ElfW(Ehdr) header;
  ElfW(Phdr) segment;
  if (!read(header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phentsize != sizeof segment) {
    return false;  // the linker itself refuses these
  }
  file.seekg(header.e_phoff);
  for (int i = 0; i < header.e_phnum && read(segment); ++i) {
    if (segment.p_offset + segment.p_filesz > length) return true;
  }
  return false;
}

void* open_library(const std::string& path) {
  if (path.find('\0') != std::string::npos) refuse(path.c_str(), "is followed by a null byte");
  // Given a bare name, the dynamic linker would search folders that the caller did not choose.
  if (path.find('/') == std::string::npos) {
    refuse(path, "names no folder, and none is searched; for the current one, write \"./{}\"",
           path);
  }
  struct stat status;
  if (stat(path.c_str(), &status) != 0) {
    refuse(path, "cannot be opened: {}", std::generic_category().message(errno));
  }
  if (!S_ISREG(status.st_mode)) refuse(path, "is not a file");
  if (is_truncated(path, status.st_size)) refuse(path, "is cut short, at {} bytes", status.st_size);
  // `dlopen` caches by path, and a relative one may name another file after a `chdir`.
  void* library = dlopen(canonical_path(path.c_str()).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) refuse(path, "cannot be loaded: {}", dlerror());
  return library;
}

/// Empty if this library cannot find itself.
std::string find_shipped_folder() {
  Dl_info self;
  if (dladdr(reinterpret_cast<void*>(&find_shipped_folder), &self) == 0) return {};
  const std::string whole = canonical_path(self.dli_fname);
  return whole.empty() ? whole : whole.substr(0, whole.rfind('/')) + kShippedFolder;
}

// Resolved at load time, because the library's path may be relative and the process may `chdir`.
const std::string kShippedPath = find_shipped_folder();

std::vector<std::string> shipped_files() {
  std::vector<std::string> files;
  DIR* folder = opendir(kShippedPath.c_str());
  if (folder == nullptr) return files;
  while (const dirent* entry = readdir(folder)) {
    if (std::string_view(entry->d_name).ends_with(".so"))
      files.push_back(kShippedPath + entry->d_name);
  }
  closedir(folder);
  std::ranges::sort(files);
  return files;
}

}  // namespace

int backend_count() {
  int count = 1;
  while (count < kMaxBackends && plugins[count].load() != nullptr) ++count;
  return count;
}

const OarlockBackend& backend_at(int number) {
  return number == 0 ? cpu::backend() : plugins[number].load()->table;
}

int load_plugin(const std::string& path) {
  std::unique_ptr<void, int (*)(void*)> library(open_library(path), dlclose);
  auto plugin =
      std::make_unique<Plugin>(Plugin{library.get(), path, checked_table(path, library.get())});
  if (plugin->table.attach != nullptr) plugin->table.attach(&kServices);
  for (int number = 1; number < kMaxBackends; ++number) {
    const Plugin* earlier = nullptr;
    if (plugins[number].compare_exchange_strong(earlier, plugin.get())) {
      std::ignore = library.release();
      std::ignore = plugin.release();
      return number;
    }
    if (earlier->library == plugin->library) return number;
    if (std::string_view(earlier->table.name) == plugin->table.name) {
      refuse(path, "has the name {}, which \"{}\" has taken", plugin->table.name, earlier->path);
    }
  }
  refuse(path, "is one too many: a process holds {} back ends", kMaxBackends);
}

const std::string& load_shipped_plugins() {
  static const std::string kFailures = [] {
    std::string failures;
    for (const std::string& file : shipped_files()) {
      try {
        load_plugin(file);
      } catch (const ValueError& error) {
        failures += formatted("; {}", error.what());
      }
    }
    return failures;
  }();
  return kFailures;
}

}  // namespace oarlock
