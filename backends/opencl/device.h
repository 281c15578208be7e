#pragma once

#include <CL/cl.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "common/slots.h"

// The OpenCL devices, with their contexts and compiled kernels.
namespace oarlock::opencl {

using backends::Failure;

/// Throws unless `code` is CL_SUCCESS.
void check(cl_int code, const char* function, const std::string& detail = {});

template <auto kRelease>
struct Releaser {
  template <class Handle>
  void operator()(Handle handle) const {
    kRelease(handle);
  }
};
/// The driver keeps a released buffer until the queued work that uses it is done.
using Buffer = std::unique_ptr<_cl_mem, Releaser<clReleaseMemObject>>;

/// Each is compiled on first need.
enum class Program { move, integer, float32, float64 };

class Device {
 public:
  static int count();
  /// Starts the device on first need.
  static Device& at(int ordinal);
  static bool is_running(int ordinal);

  bool has_float64() const { return has_float64_; }
  uint64_t largest_buffer() const { return largest_buffer_; }
  cl_command_queue default_queue() const { return default_queue_; }
  cl_command_queue create_queue() const;
  /// Holds a copy of `contents`, if those are given.
  Buffer allocate(size_t bytes, const void* contents = nullptr) const;

  struct Argument {
    template <class T>
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a buffer's argument is its handle
    Argument(const T& value) : size(sizeof value), value(&value) {}
    size_t size;
    const void* value;
  };
  /// Queues `count` steps of a kernel.
  void enqueue(cl_command_queue queue, Program program, const char* kernel, int64_t count,
               std::initializer_list<Argument> arguments);

 private:
  explicit Device(cl_device_id id);
  cl_program compiled(Program program);

  struct Kernel {
    cl_kernel handle;
    size_t group_size;
  };
  const Kernel& find_kernel(Program program, const char* name);

  const cl_device_id id_;
  cl_context context_;
  cl_command_queue default_queue_;
  bool has_float64_;
  uint64_t largest_buffer_;
  /// On a CPU, a few work items each take a long share of a loop. 0 on a GPU: one item per step.
  size_t max_items_ = 0;
  /// Guards the maps, and a kernel from when its arguments are set until it is queued.
  std::mutex mutex_;
  std::map<Program, cl_program> programs_;
  std::map<std::pair<Program, std::string_view>, Kernel> kernels_;
};

}  // namespace oarlock::opencl
