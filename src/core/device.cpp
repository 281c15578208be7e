#include "oarlock/device.h"

#include "core/backends.h"
#include "core/fail.h"
#include "core/launch.h"
#include "cpu/cpu_backend.h"
#include "oarlock/runtime.h"

namespace oarlock {
namespace {

std::string device_name(int backend, int ordinal) {
  const char* name = loaded_backends()[backend]->name;
  return backend == 0 ? name : concat(name, ':', ordinal);
}

template <class Visit>
void for_each_device(const Visit& visit) {
  const auto backends = loaded_backends();
  for (int backend = 0; backend < std::ssize(backends); ++backend) {
    for (int ordinal = 0; ordinal < backends[backend]->device_count(); ++ordinal) {
      visit(backend, ordinal);
    }
  }
}

}  // namespace

std::span<const OarlockBackend* const> loaded_backends() {
  static const OarlockBackend* const kBackends[] = {&cpu::backend()};
  return kBackends;
}

Device::Device(std::string_view name) : backend_(-1) {
  std::string known;
  for_each_device([&](int backend, int ordinal) {
    if (device_name(backend, ordinal) == name) backend_ = backend, ordinal_ = ordinal;
    known += (known.empty() ? "" : ", ") + device_name(backend, ordinal);
  });
  if (backend_ < 0) fail<ValueError>("Device", "there is no device \"", name, "\", only ", known);
}

std::string Device::name() const { return device_name(backend_, ordinal_); }

std::vector<Device> devices() {
  std::vector<Device> list;
  for_each_device(
      [&](int backend, int ordinal) { list.emplace_back(device_name(backend, ordinal)); });
  return list;
}

Stream Stream::create(Device device) {
  struct Owned : State {
    ~Owned() {
      OarlockCall call = call_on(device, {});
      call.stream = handle;
      if (handle != nullptr) backend_of(device).destroy_stream(&call);
    }
  };
  auto state = std::make_shared<Owned>();
  state->device = device;
  const Context context;
  Launch("Stream::create", device, context).run(&OarlockBackend::create_stream, &state->handle);
  Stream stream;
  stream.state_ = std::move(state);
  return stream;
}

Stream Stream::borrow(Device device, void* handle) {
  Stream stream;
  stream.state_ = std::make_shared<State>(State{device, handle});
  return stream;
}

void Stream::synchronize() const {
  const Context context{.stream = *this};
  Launch("synchronize", device(), context).run(&OarlockBackend::synchronize);
}

}  // namespace oarlock
