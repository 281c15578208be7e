#pragma once

#include <cstddef>
#include <iterator>

namespace oarlock::cpu::simd {

/// The chosen target's index in a Highway dispatch table. We keep our own, so that choosing one
/// does not affect other users of Highway in the process.
extern size_t chosen_slot;

}  // namespace oarlock::cpu::simd

#define OARLOCK_DISPATCH(name) \
  (HWY_DISPATCH_TABLE(name)[std::size(HWY_DISPATCH_TABLE(name)) == 1 ? 0 : chosen_slot])
