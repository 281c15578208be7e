#include "gradient/blocks.h"

namespace oarlock::ops {
namespace {

constexpr int64_t kBlockElements = int64_t{32} << 10;
constexpr int64_t kLargestBlock = int64_t{512} << 10;
constexpr int64_t kFewestBlocks = 16;
/// Of adjacent elements, in a block that is split across the inner axes.
constexpr int64_t kShortestRun = 256;

}  // namespace

std::optional<Blocks> Blocks::of(const Program& program, const Tensors& saved) {
  if (program.splits.empty()) return {};
  const auto slot =
      static_cast<int>(std::ranges::max_element(saved, {}, &Tensor::numel) - saved.begin());
  const Tensor& largest = saved[slot];
  if (largest.numel() < kFewestBlocks * kBlockElements || !largest.device().is_cpu()) return {};
  std::optional<Blocks> best;
  int64_t best_elements = kLargestBlock + 1;
  for (const Split& split : program.splits) {
    if (split[slot] == kUnsplit) continue;
    const int64_t extent = largest.shape()[split[slot]];
    bool agree = true;
    for (int i = 0; i < saved.size(); ++i) {
      agree &= split[i] == kUnsplit || saved[i].shape()[split[i]] == extent;
    }
    const int64_t each = largest.numel() / extent;
    const int64_t stride = std::max<int64_t>(1, std::abs(largest.strides()[split[slot]]));
    const Blocks blocks(split, extent,
                        std::max(kBlockElements / each, (kShortestRun + stride - 1) / stride));
    // Within a factor of two, the outer axis is the better one.
    const int64_t elements = blocks.length_ * each;
    if (agree && blocks.count() >= kFewestBlocks && elements < best_elements) {
      best = blocks;
      best_elements = elements / 2;
    }
  }
  return best;
}

Tensor Blocks::part(const Tensor& x, int slot, int64_t block) const {
  const int axis = split_[slot];
  if (axis == kUnsplit || x.rank() == 0) return x;  // an absent tensor has no axes
  Dims shape = x.shape();
  shape[axis] = std::min(length_, extent_ - block * length_);
  return restride(x, shape, x.strides(), block * length_ * x.strides()[axis]);
}

}  // namespace oarlock::ops
