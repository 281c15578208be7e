#pragma once

#include <cstdint>
#include <random>

/// The standard fixes an engine's numbers but not a distribution's, so these are written out.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  /// In [0, 1).
  float uniform() { return static_cast<float>(bits() >> 40) * 0x1p-24F; }
  int32_t below(int64_t bound) { return static_cast<int32_t>(bits() % bound); }

 private:
  std::mt19937_64 engine_;
};
