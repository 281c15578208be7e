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

}  // namespace

size_t simd::chosen_slot = slot_of(hwy::SupportedTargets());

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    names.emplace_back(hwy::TargetName(target));
  }
  return names;
}

void choose_simd_target(size_t rank) {
  simd::chosen_slot = slot_of(hwy::SupportedAndGeneratedTargets()[rank]);
}

}  // namespace oarlock::cpu
