#include "core/waiting.h"

#include <bit>
#include <utility>

#include "core/fail.h"

namespace oarlock {
namespace {

thread_local QueuedChecks* innermost_checks = nullptr;

}  // namespace

std::string FaultSource::describe_bound(int component) const {
  return bound != nullptr ? formatted("{} is ", bound)
                          : formatted("axis {} of x has size ", first_axis + component);
}

void raise_deferred_fault(const Launch& launch) {
  if (!launch.queues_checks()) return;
  OarlockFault fault{};
  launch.run(&OarlockBackend::take_fault, &fault);
  if (fault.found == 0) return;
  const auto source = std::bit_cast<FaultSource>(fault.note);
  constexpr const char* kWhen = ", in an earlier call whose check was deferred";
  if (source.is_offsets != 0) {
    fail<ValueError>(source.name,
                     "offsets must start at 0, never fall and end {}{}, but one was {}{}",
                     source.bound, fault.extent, fault.value, kWhen);
  }
  fail<IndexError>(source.name, "{} had {}, but {}{}{}", source.argument, fault.value,
                   source.describe_bound(fault.component), fault.extent, kWhen);
}

QueuedChecks::QueuedChecks(const Launch& launch, bool at_once)
    : launch_(launch), at_once_(at_once), outer_(std::exchange(innermost_checks, this)) {}

QueuedChecks::~QueuedChecks() {
  innermost_checks = outer_;
  if (explanations_.empty()) return;
  // An exception ended the call. Drain its checks, or their failure would surface in the next call.
  OarlockCall call = call_on(launch_.device(), launch_.context());
  backend_of(launch_.device()).await_checks(&call);
}

void QueuedChecks::add(const Launch& launch, std::function<void()> explain) {
  if (innermost_checks != nullptr && !innermost_checks->at_once_) {
    return innermost_checks->explanations_.push_back(std::move(explain));
  }
  QueuedChecks checks(launch);
  checks.explanations_.push_back(std::move(explain));
  checks.wait();
}

void QueuedChecks::wait() {
  if (explanations_.empty()) return;
  const auto own = std::exchange(explanations_, {});
  if (launch_.run_indexed(&OarlockBackend::await_checks)) return raise_deferred_fault(launch_);
  // The back end keeps one failure flag for each thread, so the bad check may be an outer call's.
  for (const QueuedChecks* outer = outer_; outer != nullptr; outer = outer->outer_) {
    for (const auto& explain : outer->explanations_) explain();
  }
  for (const auto& explain : own) explain();
  launch_.refuse(OARLOCK_BAD_INDEX, {});
}

ReadyEvent::ReadyEvent(const Launch& producer)
    : device_(producer.device()), stream_(producer.context().stream) {
  if (!producer.queues_checks()) {
    producer.run(&OarlockBackend::synchronize);
  } else if (capture_ = producer.capture(); capture_ == 0) {
    producer.run(&OarlockBackend::mark, &event_);
  }
}

ReadyEvent::~ReadyEvent() {
  if (event_ == nullptr) return;
  OarlockCall call = call_on(device_, {.stream = stream_});
  backend_of(device_).release_mark(&call, event_);
}

bool ReadyEvent::enqueue_wait_on_device(const Launch& reader) const {
  if (capture_ != 0) return reader.capture() == capture_;
  if (reader.context().stream.handle() != stream_.handle()) {
    reader.run(&OarlockBackend::follow_mark, event_);
  }
  return true;
}

}  // namespace oarlock
