#include <atomic>
#include <memory>
#include <string_view>

#include "cuda/faults.h"
#include "cuda/longest_group.h"
#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

/// For clean-up, which cannot report an error and may run after the driver has shut down.
template <auto kFunction, class... Args>
void quiet_slot(OarlockCall* call, Args... args) {
  try {
    kFunction(Queue(*call), args...);
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch)
  }
}

/// For slots that the core calls on every device: they must not create a context on an unused one.
template <auto kFunction, class... Args>
OarlockStatus slot_if_in_use(OarlockCall* call, Args... args) {
  const bool is_idle = !is_in_use(call->device) && call->stream == nullptr;
  return is_idle ? OARLOCK_OK : slot<kFunction>(call, args...);
}

template <class Args, void (*kFunction)(const Queue&, const Args*)>
OarlockStatus fused(OarlockCall* call, const void* args) {
  return slot<kFunction>(call, static_cast<const Args*>(args));
}

OarlockFused find_fused(const char* name) {
  static constexpr std::pair<std::string_view, OarlockFused> kKernels[] = {
      {"aggregate", fused<OarlockAggregate, aggregate>},
      {"edge_winners", fused<OarlockEdgeWinners, edge_winners>},
      {"edge_dot", fused<OarlockEdgeDot, edge_dot>},
      {"segment_softmax", fused<OarlockSoftmax, segment_softmax>},
      {"batched_gemm", fused<OarlockGemm, batched_gemm>},
      {"segment_gemm", fused<OarlockSegmentGemm, segment_gemm>},
      {"segment_outer", fused<OarlockSegmentGemm, segment_outer>},
      {"group_distinct", fused<OarlockDistinct, group_distinct>}};
  for (const auto& [known, kernel] : kKernels) {
    if (known == name) return kernel;
  }
  return nullptr;
}

void allocate(const Queue& queue, size_t bytes, void** buffer) { *buffer = queue.allocate(bytes); }
void release(const Queue& queue, void* buffer, size_t) { queue.release(buffer); }
void empty_cache(const Queue& queue) { queue.empty_cache(); }
void synchronize(const Queue& queue) { queue.synchronize(); }
void capture_of(const Queue& queue, uint64_t* capture) { *capture = queue.capture(); }

/// Synchronous, because with pinned host memory the copy may not have begun when the call returns.
void transfer(const Queue& queue, void* to, const void* from, const OarlockView& view,
              cudaMemcpyKind kind) {
  if (queue.capture() == 0) {
    check(cudaMemcpyAsync(to, from, count_of(view) * size_of(view.dtype), kind, queue.stream),
          "cudaMemcpyAsync");
  }
  queue.synchronize();
}

void upload(const Queue& queue, const OarlockView* out, const void* host) {
  transfer(queue, Operand(*out).data, host, *out, cudaMemcpyHostToDevice);
}

void create_stream(const Queue&, void** stream) {
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  *stream = made;
}

void destroy_stream(const Queue& queue) {
  ignore_error(cudaStreamSynchronize(queue.stream));
  forget_faults(queue);
  ignore_error(cudaStreamDestroy(queue.stream));
}

struct Event {
  ~Event() {
    if (event != nullptr) ignore_error(cudaEventDestroy(event));
  }
  cudaEvent_t event = nullptr;
  std::atomic<bool> has_waiters = false;
};

void record_event(const Queue& queue, void** result) {
  auto made = std::make_unique<Event>();
  check(cudaEventCreateWithFlags(&made->event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  check(cudaEventRecord(made->event, queue.stream), "cudaEventRecord");
  *result = made.release();
}

void wait_for_event(const Queue& queue, void* opaque) {
  Event& awaited = *static_cast<Event*>(opaque);
  awaited.has_waiters = true;
  if (queue.capture() == 0) {
    return check(cudaStreamWaitEvent(queue.stream, awaited.event), "cudaStreamWaitEvent");
  }
  // A graph cannot depend on work outside it, so that work must be complete.
  check(cudaEventSynchronize(awaited.event), "cudaEventSynchronize");
}

void destroy_event(const Queue&, void* opaque) {
  const std::unique_ptr<Event> released(static_cast<Event*>(opaque));
  // The streams that waited for the event may still be reading. They belong to the caller and may
  // have been destroyed, so only the whole device can be waited for.
  if (released->has_waiters) ignore_error(cudaDeviceSynchronize());
}

constexpr OarlockBackend kTable = {
    OARLOCK_BACKEND_HEADER,
    .name = "cuda",
    .device_count = device_count,
    .allocate = slot<allocate>,
    .release = quiet_slot<release>,
    .empty_cache = slot_if_in_use<empty_cache>,
    .upload = slot<upload>,
    .download = slot<download>,
    .create_stream = slot<create_stream>,
    .destroy_stream = quiet_slot<destroy_stream>,
    .synchronize = slot_if_in_use<synchronize>,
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
    .attach = attach,
    .buffers_are_addresses = 1,
    .queue_resolve = slot<queue_resolve>,
    .queue_offsets = slot<queue_offsets>,
    .await_checks = slot<await_checks>,
    .take_fault = slot_if_in_use<take_fault>,
    .capture_of = slot<capture_of>,
    .mark = slot<record_event>,
    .follow_mark = slot<wait_for_event>,
    .release_mark = quiet_slot<destroy_event>,
    .survey_offsets = slot<survey_offsets>,
    .forget_offsets = [](OarlockCall*, const OarlockView* offsets) { forget_offsets(*offsets); },
    .blas_fallbacks = blas_fallbacks,
};

}  // namespace

void download(const Queue& queue, void* host, const OarlockView* in) {
  transfer(queue, host, Operand(*in).data, *in, cudaMemcpyDeviceToHost);
}

}  // namespace oarlock::cuda

const OarlockBackend* oarlock_backend() { return &oarlock::cuda::kTable; }
