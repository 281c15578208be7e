#pragma once

#include <cstdint>

// What tests can see and do of the stand-in. A stream is its handle; null is the default one.
extern "C" {

struct StandInControls {
  /// How many times the host has waited for a device.
  int64_t (*waits)();
  /// How much of a stream's work has yet to run.
  int64_t (*backlog)(void* stream);
  /// The bytes that the pools have handed out and not got back.
  int64_t (*bytes_in_use)();
  void (*limit_memory)(int64_t bytes);
  void (*begin_capture)(void* stream);
  /// Returns the graph, or null if a forbidden call has invalidated it.
  void* (*end_capture)(void* stream);
  void (*replay)(void* graph, void* stream);
  void* (*create_stream)();
  void (*synchronize)(void* stream);
  /// How many times a thread has set the device, which makes its context if there is none.
  int64_t (*starts)(int device);
  /// That of this thread's context, or -1.
  int (*bound_device)();
  /// How many kernels, copies, memsets and events have been queued, and how many blocks allocated.
  int64_t (*operations)();
  int64_t (*allocations)();
  void (*destroy_stream)(void* stream);
};

[[gnu::visibility("default")]] extern const StandInControls stand_in_controls;
}
