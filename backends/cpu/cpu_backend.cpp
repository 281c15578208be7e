#include "cpu/cpu_backend.h"

#include <hwy/cache_control.h>

#include <new>
#include <string_view>

#include "cpu/primitives.h"
#include "cpu/runtime/memory.h"

namespace oarlock::cpu {
namespace {

/// Turns a function that throws into a slot that returns a status.
template <auto kFunction, class... Args>
OarlockStatus slot(OarlockCall* call, Args... args) {
  try {
    kFunction(*call, args...);
  } catch (const BadIndex&) {
    return OARLOCK_BAD_INDEX;
  } catch (const std::bad_alloc&) {
    return OARLOCK_OUT_OF_MEMORY;
  }
  hwy::FlushStream();  // makes non-temporal stores visible to other threads
  return OARLOCK_OK;
}

void allocate_buffer(const OarlockCall&, size_t bytes, void** buffer) { *buffer = allocate(bytes); }

void upload(const OarlockCall&, const OarlockView* out, const void* host) {
  std::memcpy(data_of(*out), host, count_of(*out) * size_of(out->dtype));
}

void download(const OarlockCall&, void* host, const OarlockView* in) {
  std::memcpy(host, data_of(*in), count_of(*in) * size_of(in->dtype));
}

void drop_cache(const OarlockCall&) { empty_cache(); }

// Work is done when its call returns, so a stream has nothing to hold.
void create_stream(const OarlockCall&, void** stream) { *stream = nullptr; }
void synchronize(const OarlockCall&) {}

template <class Args, void (*kKernel)(const OarlockCall&, const Args*)>
OarlockStatus fused(OarlockCall* call, const void* args) {
  return slot<kKernel>(call, static_cast<const Args*>(args));
}

OarlockFused find_fused(const char* name) {
  static constexpr std::pair<std::string_view, OarlockFused> kKernels[] = {
      {"aggregate", fused<OarlockAggregate, aggregate>},
      {"edge_dot", fused<OarlockEdgeDot, edge_dot>},
      {"edge_winners", fused<OarlockEdgeWinners, edge_winners>},
      {"segment_softmax", fused<OarlockSoftmax, segment_softmax>},
      {"segment_cumsum", fused<OarlockSegmentScan, segment_cumsum>},
      {"variance", fused<OarlockVariance, variance>},
      {"segment_variance", fused<OarlockVariance, segment_variance>},
      {"batched_gemm", fused<OarlockGemm, batched_gemm>},
      {"segment_gemm", fused<OarlockSegmentGemm, segment_gemm>},
      {"segment_outer", fused<OarlockSegmentGemm, segment_outer>},
      {"group_distinct", fused<OarlockDistinct, group_distinct>},
      {kScaledExp, fused<OarlockMapArgs, scaled_exp>},
  };
  for (const auto& [known, kernel] : kKernels) {
    if (known == name) return kernel;
  }
  return nullptr;
}

}  // namespace

const OarlockBackend& backend() {
  static constexpr OarlockBackend kTable = {
      .size = sizeof(OarlockBackend),
      .name = "cpu",
      .device_count = [] { return 1; },
      .allocate = slot<allocate_buffer>,
      .release = [](OarlockCall*, void* buffer, size_t bytes) { release(buffer, bytes); },
      .empty_cache = slot<drop_cache>,
      .upload = slot<upload>,
      .download = slot<download>,
      .create_stream = slot<create_stream>,
      .destroy_stream = [](OarlockCall*) {},
      .synchronize = slot<synchronize>,
      .fill = slot<fill>,
      .iota = slot<iota>,
      .copy = slot<copy>,
      .overlay = slot<overlay>,
      .map = slot<map>,
      .reduce = slot<reduce>,
      .scan = slot<scan>,
      .resolve = slot<resolve>,
      .gather = slot<gather>,
      .scatter = slot<scatter>,
      .group_by = slot<group_by>,
      .expand_offsets = slot<expand_offsets>,
      .gemm = slot<gemm>,
      .find_fused = find_fused,
  };
  return kTable;
}

}  // namespace oarlock::cpu
