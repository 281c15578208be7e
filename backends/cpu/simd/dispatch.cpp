#include "cpu/simd/dispatch.h"

#include <hwy/highway.h>

#include "cpu/cpu_backend.h"

namespace oarlock::cpu {
namespace {

size_t slot_of(int64_t targets) {
  hwy::ChosenTarget chosen;
  chosen.Update(targets);
  return chosen.GetIndex();
}

/// Highway 1.0 reports NEON only together with AES, which the kernels do not need.
std::vector<int64_t> usable_targets() {
  std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  if (targets.empty()) targets.push_back(HWY_STATIC_TARGET);
  return targets;
}

}  // namespace

size_t simd::chosen_slot = slot_of(hwy::SupportedTargets());

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const int64_t target : usable_targets()) {
    names.emplace_back(hwy::TargetName(target));
  }
  return names;
}

void choose_simd_target(size_t rank) { simd::chosen_slot = slot_of(usable_targets()[rank]); }

}  // namespace oarlock::cpu
