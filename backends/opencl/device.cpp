#include "opencl/device.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "opencl/sources.h"

namespace oarlock::opencl {
namespace {

constexpr int kMaxDevices = 64;
constexpr size_t kGroupSize = 64;
constexpr size_t kItemsPerCore = 16;
constexpr size_t kMaxGpuItems = size_t{1} << 30;

// Devices are never destroyed: tensors in static variables may outlive any destructor of ours.
std::atomic<Device*> started[kMaxDevices];
bool is_forked_child = false;
std::atomic<bool> is_exiting;

template <class T>
T property(cl_device_id id, cl_device_info name) {
  T value{};
  return clGetDeviceInfo(id, name, sizeof value, &value, nullptr) == CL_SUCCESS ? value : T{};
}

std::string text_property(cl_device_id id, cl_device_info name) {
  size_t length = 0;
  clGetDeviceInfo(id, name, 0, nullptr, &length);
  std::string text(length, '\0');
  clGetDeviceInfo(id, name, length, text.data(), nullptr);
  return text;
}

/// Drivers also list devices that cannot run our kernels, or would give other results.
bool is_usable(cl_device_id id) {
  const auto mentions = [id](cl_device_info name, const char* word) {
    return text_property(id, name).find(word) != std::string::npos;
  };
  constexpr cl_device_fp_config kArithmetic = CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN;
  const auto flags = {CL_DEVICE_AVAILABLE, CL_DEVICE_COMPILER_AVAILABLE, CL_DEVICE_ENDIAN_LITTLE};
  return std::ranges::all_of(flags, [id](int name) { return property<cl_bool>(id, name) != 0; }) &&
         text_property(id, CL_DEVICE_OPENCL_C_VERSION) >= "OpenCL C 1.2" &&
         (mentions(CL_DEVICE_PROFILE, "FULL_PROFILE") ||
          mentions(CL_DEVICE_EXTENSIONS, "cles_khr_int64")) &&
         (property<cl_device_fp_config>(id, CL_DEVICE_SINGLE_FP_CONFIG) & kArithmetic) ==
             kArithmetic;
}

/// Other devices come before processors, so that opencl:0 is an accelerator if there is one.
std::vector<cl_device_id> find_devices() {
  cl_platform_id platforms[kMaxDevices];
  cl_uint count = 0;
  if (clGetPlatformIDs(kMaxDevices, platforms, &count) != CL_SUCCESS) return {};
  std::vector<cl_device_id> found;
  for (cl_uint i = 0; i < std::min<cl_uint>(count, kMaxDevices); ++i) {
    cl_device_id ids[kMaxDevices];
    const cl_uint room = kMaxDevices - found.size();
    cl_uint listed = 0;
    if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, room, ids, &listed) != CL_SUCCESS)
      continue;
    std::copy_if(ids, ids + std::min(listed, room), std::back_inserter(found), is_usable);
  }
  std::stable_partition(found.begin(), found.end(), [](cl_device_id id) {
    return (property<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) == 0;
  });
  return found;
}

const std::vector<cl_device_id>& device_ids() {
  static const auto* const kIds = [] {
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
    return new std::vector(find_devices());
  }();
  return *kIds;
}

/// A driver that is still compiling while static objects are destroyed crashes the process. Only a
/// thread's own objects are sure to be destroyed before those, so each thread waits as it ends.
struct FinishAtThreadExit {
  ~FinishAtThreadExit() {
    if (is_forked_child) return;
    for (const Device* device : started) {
      if (device != nullptr) clFinish(device->default_queue());
    }
  }
};

const char* name_of(cl_int code) {
#define OARLOCK_NAME(constant) \
  case constant:               \
    return #constant;
  switch (code) {
    OARLOCK_NAME(CL_DEVICE_NOT_AVAILABLE)
    OARLOCK_NAME(CL_OUT_OF_RESOURCES)
    OARLOCK_NAME(CL_BUILD_PROGRAM_FAILURE)
    OARLOCK_NAME(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
    OARLOCK_NAME(CL_INVALID_VALUE)
    OARLOCK_NAME(CL_INVALID_CONTEXT)
    OARLOCK_NAME(CL_INVALID_COMMAND_QUEUE)
    OARLOCK_NAME(CL_INVALID_MEM_OBJECT)
    OARLOCK_NAME(CL_INVALID_WORK_GROUP_SIZE)
    default:
      return "an error";
  }
#undef OARLOCK_NAME
}

}  // namespace

void check(cl_int code, const char* function, const std::string& detail) {
  if (code == CL_SUCCESS) return;
  if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
      code == CL_INVALID_BUFFER_SIZE) {
    throw Failure{OARLOCK_OUT_OF_MEMORY};
  }
  throw Failure{OARLOCK_VENDOR_ERROR, code,
                std::string(function) + " gave " + name_of(code) + detail};
}

int Device::count() { return static_cast<int>(device_ids().size()); }

bool Device::is_running(int ordinal) {
  return !is_forked_child && !is_exiting && started[ordinal] != nullptr;
}

Device& Device::at(int ordinal) {
  if (is_forked_child) {  // it would wait for ever for the driver's threads
    throw Failure{OARLOCK_VENDOR_ERROR, CL_DEVICE_NOT_AVAILABLE,
                  "OpenCL does not survive a fork; spawn the process instead"};
  }
  thread_local const FinishAtThreadExit kFinisher;
  if (Device* device = started[ordinal]) return *device;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (started[ordinal] == nullptr) {
    started[ordinal] = new Device(device_ids()[ordinal]);
    // A static tensor that is older than the driver dies after it, and must not call it then.
    std::atexit([] { is_exiting = true; });
  }
  return *started[ordinal];
}

Device::Device(cl_device_id id) : id_(id) {
  cl_int code = CL_SUCCESS;
  const auto platform = property<cl_context_properties>(id, CL_DEVICE_PLATFORM);
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, platform, 0};
  context_ = clCreateContext(properties, 1, &id, nullptr, nullptr, &code);
  check(code, "clCreateContext");
  default_queue_ = create_queue();
  largest_buffer_ = property<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  const bool acts_plain = std::getenv("OARLOCK_OPENCL_PLAIN") != nullptr;
  has_float64_ = !acts_plain && property<cl_device_fp_config>(id, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
  if (!acts_plain && (property<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0) {
    max_items_ = kItemsPerCore * property<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS);
  }
}

cl_command_queue Device::create_queue() const {
  cl_int code = CL_SUCCESS;
  cl_command_queue queue = clCreateCommandQueue(context_, id_, 0, &code);
  check(code, "clCreateCommandQueue");
  return queue;
}

Buffer Device::allocate(size_t bytes, const void* contents) const {
  cl_int code = CL_SUCCESS;
  const cl_mem_flags flags = CL_MEM_READ_WRITE | (contents != nullptr ? CL_MEM_COPY_HOST_PTR : 0);
  Buffer buffer(clCreateBuffer(context_, flags, bytes, const_cast<void*>(contents), &code));
  if (code == CL_OUT_OF_RESOURCES) throw Failure{OARLOCK_OUT_OF_MEMORY};
  check(code, "clCreateBuffer");
  return buffer;
}

cl_program Device::compiled(Program program) {
  if (const auto known = programs_.find(program); known != programs_.end()) return known->second;
  const std::string source = source_of(program, has_float64_);
  const char* text = source.c_str();
  cl_int code = CL_SUCCESS;
  std::unique_ptr<_cl_program, Releaser<clReleaseProgram>> built(
      clCreateProgramWithSource(context_, 1, &text, nullptr, &code));
  check(code, "clCreateProgramWithSource");
  const bool rounds_correctly = (property<cl_device_fp_config>(id_, CL_DEVICE_SINGLE_FP_CONFIG) &
                                 CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  const char* options = rounds_correctly ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
  code = clBuildProgram(built.get(), 1, &id_, options, nullptr, nullptr);
  if (code != CL_SUCCESS) {
    size_t length = 0;
    clGetProgramBuildInfo(built.get(), id_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &length);
    std::string log(length, '\0');
    clGetProgramBuildInfo(built.get(), id_, CL_PROGRAM_BUILD_LOG, length, log.data(), nullptr);
    check(code, "clBuildProgram", ": " + log);
  }
  return programs_[program] = built.release();
}

const Device::Kernel& Device::find_kernel(Program program, const char* name) {
  if (const auto known = kernels_.find({program, name}); known != kernels_.end()) {
    return known->second;
  }
  cl_int code = CL_SUCCESS;
  Kernel kernel{clCreateKernel(compiled(program), name, &code), 0};
  check(code, "clCreateKernel");
  check(clGetKernelWorkGroupInfo(kernel.handle, id_, CL_KERNEL_WORK_GROUP_SIZE, sizeof(size_t),
                                 &kernel.group_size, nullptr),
        "clGetKernelWorkGroupInfo");
  // One size for every call, because some drivers compile again for each.
  kernel.group_size = max_items_ != 0 ? 1 : std::min(kernel.group_size, kGroupSize);
  return kernels_[{program, name}] = kernel;
}

void Device::enqueue(cl_command_queue queue, Program program, const char* name, int64_t count,
                     std::initializer_list<Argument> arguments) {
  if (count == 0) return;  // an error before OpenCL 2.1
  const std::lock_guard lock(mutex_);
  const auto [kernel, group_size] = find_kernel(program, name);
  cl_uint place = 0;
  for (const auto [size, value] : arguments) {
    check(clSetKernelArg(kernel, place++, size, value), "clSetKernelArg");
  }
  const size_t wanted = std::min<size_t>(count, max_items_ != 0 ? max_items_ : kMaxGpuItems);
  const size_t items = (wanted + group_size - 1) / group_size * group_size;
  check(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &items, &group_size, 0, nullptr, nullptr),
        "clEnqueueNDRangeKernel");
}

}  // namespace oarlock::opencl
