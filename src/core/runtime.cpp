#include "oarlock/runtime.h"

#include <algorithm>

#include "core/fail.h"
#include "core/launch.h"
#include "cpu/cpu_backend.h"

namespace oarlock {

void set_num_threads(int count) {
  if (count < 1 || count > cpu::kMaxThreads) {
    fail<ValueError>("set_num_threads", "the count must be from 1 to {}, but it is {}",
                     cpu::kMaxThreads, count);
  }
  cpu::set_thread_count(count);
}

int num_threads() { return cpu::thread_count(); }

int64_t blas_fallbacks() {
  int64_t total = 0;
  for (int number = 0; number < backend_count(); ++number) {
    if (const auto count = backend_at(number).blas_fallbacks) total += count();
  }
  return total;
}

void check_errors(const Stream& stream) {
  if (!stream.is_default()) return stream.synchronize();
  for (const Device device : loaded_devices()) Launch("check_errors", device).synchronize();
}

void empty_cache() {
  for (const Device device : loaded_devices()) {
    Launch("empty_cache", device).run(&OarlockBackend::empty_cache);
  }
}

std::vector<std::string> simd_targets() { return cpu::simd_targets(); }

void set_simd_target(std::string_view name) {
  const std::vector<std::string> names = simd_targets();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    std::string known;
    for (const std::string& each : names) known += (known.empty() ? "" : ", ") + each;
    fail<ValueError>("set_simd_target", "there is no target \"{}\", only {}", name, known);
  }
  cpu::choose_simd_target(found - names.begin());
}

}  // namespace oarlock
