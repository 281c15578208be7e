#pragma once

#include <functional>
#include <vector>

#include "core/launch.h"

// Index checks and cross-stream ordering on an asynchronous device, with few waits on the host.
namespace oarlock {

/// Names the check behind a deferred fault. It travels as an `OarlockNote`; its strings are static.
struct FaultSource {
  const char* name;
  const char* argument;
  /// The argument that gives the extent. If null, an axis of `x` does, counting from `first_axis`.
  const char* bound;
  int32_t first_axis;
  /// For offsets, the extent is where they must end.
  int32_t is_offsets;

  /// Such as "axis 0 of x has size ".
  std::string describe_bound(int component) const;
};

/// Throws the error of a fault that a deferred check has met on the launch's stream, if any.
void raise_deferred_fault(const Launch& launch);

/// Lets a call queue all of its work before it waits for its checks.
class QueuedChecks {
 public:
  /// With `at_once`, each is waited for as it is queued, so that no work follows a bad index.
  explicit QueuedChecks(const Launch& launch, bool at_once = false);
  ~QueuedChecks();
  QueuedChecks(const QueuedChecks&) = delete;
  QueuedChecks& operator=(const QueuedChecks&) = delete;

  /// Registers a non-deferred check with the innermost `QueuedChecks`, or else waits for it now.
  /// After a failure, `explain` repeats the check on the host, and throws if that fails.
  static void add(const Launch& launch, std::function<void()> explain);
  void wait();

 private:
  const Launch& launch_;
  const bool at_once_;
  QueuedChecks* const outer_;
  std::vector<std::function<void()>> explanations_;
};

/// An event, as in CUDA, after which other streams may read a value. By default it has passed.
class ReadyEvent {
 public:
  ReadyEvent() = default;
  /// Records it on the producer's stream. On a device without events, this synchronizes instead.
  explicit ReadyEvent(const Launch& producer);
  ~ReadyEvent();
  ReadyEvent(const ReadyEvent&) = delete;
  ReadyEvent& operator=(const ReadyEvent&) = delete;

  /// Makes the reader's stream wait for the event. Returns false if the producer's work was only
  /// captured, into another graph than the reader's, so that the value may never have been written.
  bool enqueue_wait(const Launch& reader) const {
    return (event_ == nullptr && capture_ == 0) || enqueue_wait_on_device(reader);
  }

 private:
  bool enqueue_wait_on_device(const Launch& reader) const;

  void* event_ = nullptr;
  uint64_t capture_ = 0;
  Device device_;
  Stream stream_;
};

}  // namespace oarlock
