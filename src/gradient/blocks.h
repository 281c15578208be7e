#pragma once

#include <optional>

#include "gradient/evaluate.h"

// A gradient of many steps would carry each temporary through memory. On the CPU it is instead run
// whole on one block after another, so that they stay in the cache.
namespace oarlock::ops {

class Blocks {
 public:
  /// Nothing if the tensors are small, or if none of the program's splits gives good blocks.
  static std::optional<Blocks> of(const Program& program, const Tensors& saved);

  int64_t count() const { return (extent_ + length_ - 1) / length_; }
  /// One block of a tensor that is shaped like the input or the output in `slot`.
  Tensor part(const Tensor& x, int slot, int64_t block) const;

 private:
  Blocks(const Split& split, int64_t extent, int64_t length)
      : split_(split), extent_(extent), length_(length) {}

  Split split_;
  int64_t extent_;
  int64_t length_;
};

}  // namespace oarlock::ops
