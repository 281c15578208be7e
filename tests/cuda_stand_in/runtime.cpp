// Devices, streams, events, graphs and memory. There are two devices, which share the host's heap.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "controls.h"

using Work = std::function<void()>;

struct Graph {
  std::vector<Work> steps;
  bool is_invalid = false;
};

struct CUstream_st {
  int device = 0;
  std::deque<Work> backlog;
  int64_t queued = 0;
  Graph* capture = nullptr;
  bool is_destroyed = false;

  void run_until(int64_t count) {
    while (queued - std::ssize(backlog) < count) {
      const Work work = std::move(backlog.front());
      backlog.pop_front();
      work();
    }
  }
};

struct CUevent_st {
  int device;
  cudaStream_t stream = nullptr;
  int64_t count = 0;
  Graph* capture = nullptr;
};

namespace {

constexpr int kDevices = 2;

struct Machine {
  std::mutex mutex;
  CUstream_st defaults[kDevices] = {{0}, {1}};
  /// Streams, graphs and pinned memory stay, as an event may outlive its stream.
  std::list<CUstream_st> streams;
  std::list<Graph> graphs;
  std::list<std::vector<char>> pinned;
  /// The size of each, and the graph that allocated it.
  std::map<void*, std::pair<int64_t, Graph*>> blocks;
  int64_t bytes_in_use = 0;
  int64_t most_bytes = int64_t{16} << 30;
  int64_t waits = 0;
  int64_t operations = 0;
  int64_t allocations = 0;
  int64_t starts[kDevices] = {};
};

Machine& machine = *new Machine;
thread_local int current_device = 0;
/// A device's default stream stands for its context.
thread_local CUstream_st* current_context = nullptr;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

using Lock = std::lock_guard<std::mutex>;

CUstream_st& stream_of(void* handle) {
  if (handle != nullptr && static_cast<cudaStream_t>(handle)->is_destroyed) {
    std::fputs("CUDA stand-in: a stream is used after it was destroyed\n", stderr);
    std::abort();
  }
  return handle != nullptr ? *static_cast<cudaStream_t>(handle) : machine.defaults[current_device];
}

cudaError_t invalidate(Graph* graph, cudaError_t error) {
  graph->is_invalid = true;
  return error;
}

/// What CUDA calls a potentially unsafe call invalidates every capture, unless the thread has
/// relaxed.
cudaError_t check_unsafe_call(bool is_never_allowed = false) {
  cudaError_t error = cudaSuccess;
  for (const CUstream_st& stream : machine.streams) {
    if (stream.capture != nullptr &&
        (is_never_allowed || capture_mode == cudaStreamCaptureModeGlobal)) {
      error = invalidate(stream.capture, cudaErrorStreamCaptureUnsupported);
    }
  }
  return error;
}

cudaError_t push(cudaStream_t handle, Work work) {
  CUstream_st& stream = stream_of(handle);
  if (stream.device != current_device) return cudaErrorInvalidResourceHandle;
  if (stream.capture != nullptr) {
    stream.capture->steps.push_back(std::move(work));
  } else {
    stream.backlog.push_back(std::move(work));
    ++stream.queued;
  }
  return cudaSuccess;
}

}  // namespace

cudaError_t stand_in::enqueue(cudaStream_t stream, Work work) {
  const Lock lock(machine.mutex);
  ++machine.operations;
  return push(stream, std::move(work));
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the stand-in refuses this"; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = kDevices, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  const Lock lock(machine.mutex);
  ++machine.starts[device];
  current_context = &machine.defaults[device];
  return current_device = device, cudaSuccess;
}

extern "C" [[gnu::visibility("default")]] int cuCtxGetCurrent(void** context) {
  return *context = current_context, 0;
}

extern "C" [[gnu::visibility("default")]] int cuCtxSetCurrent(void* context) {
  current_context = static_cast<CUstream_st*>(context);
  if (current_context != nullptr) current_device = current_context->device;
  return 0;
}

cudaError_t cudaDeviceSynchronize() {
  const Lock lock(machine.mutex);
  if (const cudaError_t error = check_unsafe_call(true)) return error;
  ++machine.waits;
  for (CUstream_st& stream : machine.streams) {
    if (stream.device == current_device) stream.run_until(stream.queued);
  }
  stream_of(nullptr).run_until(stream_of(nullptr).queued);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const Lock lock(machine.mutex);
  *stream = &machine.streams.emplace_back(CUstream_st{current_device});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock(machine.mutex);
  stream->run_until(stream->queued);
  stream->is_destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const Lock lock(machine.mutex);
  CUstream_st& stream = stream_of(handle);
  if (stream.capture != nullptr)
    return invalidate(stream.capture, cudaErrorStreamCaptureUnsupported);
  if (const cudaError_t error = check_unsafe_call()) return error;
  ++machine.waits;
  stream.run_until(stream.queued);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  const Lock lock(machine.mutex);
  if (Graph* graph = stream_of(stream).capture; graph != event->capture) {
    return graph != nullptr ? invalidate(graph, cudaErrorStreamCaptureIsolation)
                            : cudaErrorCapturedEvent;
  }
  return push(stream, [recorded = *event] { recorded.stream->run_until(recorded.count); });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id) {
  const Lock lock(machine.mutex);
  const Graph* graph = stream_of(stream).capture;
  *status = graph != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  *id = reinterpret_cast<uintptr_t>(graph);
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return *event = new CUevent_st{current_device}, cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  const Lock lock(machine.mutex);
  CUstream_st& stream = stream_of(handle);
  if (stream.device != event->device) return cudaErrorInvalidResourceHandle;
  ++machine.operations;
  *event = {event->device, &stream, stream.queued, stream.capture};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Lock lock(machine.mutex);
  if (event->capture != nullptr) return invalidate(event->capture, cudaErrorCapturedEvent);
  if (const cudaError_t error = check_unsafe_call()) return error;
  ++machine.waits;
  if (event->stream != nullptr) event->stream->run_until(event->count);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  const Lock lock(machine.mutex);
  *memory = machine.pinned.emplace_back(bytes, '\xa5').data();
  return check_unsafe_call();
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) {
  const Lock lock(machine.mutex);
  return *pool = nullptr, check_unsafe_call();
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return cudaSuccess; }

// A block has exactly the size that was asked for. It starts as NaN, and is wiped as it is freed.
cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t,
                                    cudaStream_t stream) {
  const Lock lock(machine.mutex);
  const auto size = static_cast<int64_t>(bytes);
  if (size > machine.most_bytes - machine.bytes_in_use || posix_memalign(memory, 256, bytes) != 0) {
    return cudaErrorMemoryAllocation;
  }
  machine.blocks[*memory] = {size, stream_of(stream).capture};
  machine.bytes_in_use += size;
  ++machine.allocations;
  std::memset(*memory, 0xff, bytes);
  return push(stream, [block = *memory, bytes] { std::memset(block, 0xff, bytes); });
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const Lock lock(machine.mutex);
  const int64_t size = machine.blocks.at(memory).first;
  Graph* graph = stream_of(stream).capture;
  if (graph != nullptr && graph != machine.blocks.at(memory).second) {
    return invalidate(graph, cudaErrorInvalidValue);
  }
  machine.bytes_in_use -= size;
  if (graph != nullptr) return cudaSuccess;  // a graph keeps its blocks
  return push(stream, [=] {
    machine.blocks.erase(memory);
    explicit_bzero(memory, size);
    std::free(memory);
  });
}

cudaError_t cudaMemsetAsync(void* memory, int byte, size_t count, cudaStream_t stream) {
  return stand_in::enqueue(stream, [=] { std::memset(memory, byte, count); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return stand_in::enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

const StandInControls stand_in_controls = {
    .waits = [] { return machine.waits; },
    .backlog = [](void* stream) -> int64_t { return std::ssize(stream_of(stream).backlog); },
    .bytes_in_use = [] { return machine.bytes_in_use; },
    .limit_memory = [](int64_t bytes) { machine.most_bytes = bytes; },
    .begin_capture =
        [](void* stream) { stream_of(stream).capture = &machine.graphs.emplace_back(); },
    .end_capture = [](void* stream) -> void* {
      Graph* graph = std::exchange(stream_of(stream).capture, nullptr);
      return graph->is_invalid ? nullptr : graph;
    },
    .replay =
        [](void* graph, void* stream) {
          for (const Work& step : static_cast<Graph*>(graph)->steps) {
            stand_in::enqueue(static_cast<cudaStream_t>(stream), step);
          }
        },
    .create_stream = []() -> void* {
      cudaStream_t stream = nullptr;
      return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), stream;
    },
    .synchronize = [](void* stream) { cudaStreamSynchronize(static_cast<cudaStream_t>(stream)); },
    .starts = [](int device) { return machine.starts[device]; },
    .bound_device = [] { return current_context != nullptr ? current_context->device : -1; },
    .operations = [] { return machine.operations; },
    .allocations = [] { return machine.allocations; },
    .destroy_stream = [](void* stream) { cudaStreamDestroy(static_cast<cudaStream_t>(stream)); }};
