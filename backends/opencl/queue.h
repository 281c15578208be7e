#pragma once

#include "common/loop_nest.h"
#include "opencl/device.h"
#include "opencl/loops.h"

namespace oarlock::opencl {

using namespace backends;

static_assert(sizeof(long) == sizeof(cl_long), "loops.h is read by both sides");

inline cl_mem memory_of(const OarlockView& view) { return static_cast<cl_mem>(view.buffer); }

inline constexpr OarlockView kAbsent{};

/// Up to four views. The rest are absent.
struct Operands : std::array<const OarlockView*, 4> {
  Operands(const OarlockView& a, const OarlockView& b = kAbsent, const OarlockView& c = kAbsent,
           const OarlockView& d = kAbsent)
      : array{&a, &b, &c, &d} {}

  Axis<4> axis(int64_t extent, int i) const { return LoopNest<4>::axis_of(*this, extent, i); }

  /// `nest`, merged, from the first elements of the views.
  Loops loops(LoopNest<4> nest) const {
    nest.merge();
    Loops loops{nest.count(), nest.rank()};
    for (int k = 0; k < 4; ++k) {
      loops.offset[k] = (*this)[k]->offset;
      loops.dtype[k] = (*this)[k]->dtype;
      for (int i = 0; i < nest.rank(); ++i) {
        loops.extent[i] = nest[i].extent;
        loops.stride[i][k] = nest[i].stride[k];
      }
    }
    return loops;
  }

  /// Over the first view, in its memory order.
  Loops loops() const { return loops(LoopNest<4>(*this)); }
};

/// One call's device and stream.
class Queue {
 public:
  explicit Queue(const OarlockCall& call)
      : device(Device::at(call.device)),
        handle(call.stream != nullptr ? static_cast<cl_command_queue>(call.stream)
                                      : device.default_queue()) {}

  /// Every kernel takes `count` first. Integers must be 64 bits wide.
  template <class... Args>
  void run(Program program, const char* kernel, int64_t count, const Args&... args) const {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a buffer's argument is its handle
    static_assert((sizeof count + ... + sizeof(Args)) <= 1024, "the most that every device takes");
    device.enqueue(handle, program, kernel, count, {count, args...});
    flush();
  }

  /// A driver need not start queued work before this.
  void flush() const { check(clFlush(handle), "clFlush"); }

  /// Waits for the work that is queued.
  void read(void* host, cl_mem buffer, size_t offset, size_t bytes) const {
    check(clEnqueueReadBuffer(handle, buffer, CL_TRUE, offset, bytes, host, 0, nullptr, nullptr),
          "clEnqueueReadBuffer");
  }

  void require(OarlockDType dtype) const {
    if (dtype == OARLOCK_FLOAT64 && !device.has_float64()) throw Failure{OARLOCK_UNSUPPORTED};
  }

  /// The program that computes in at least `dtype`.
  Program program_for(OarlockDType dtype) const {
    require(dtype);
    return dtype == OARLOCK_FLOAT64 ? Program::float64
           : is_float(dtype)        ? Program::float32
                                    : Program::integer;
  }

  Device& device;
  const cl_command_queue handle;
};

}  // namespace oarlock::opencl
