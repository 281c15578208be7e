#include "oarlock/device.h"

#include "core/backends.h"
#include "core/fail.h"
#include "core/launch.h"
#include "oarlock/runtime.h"

namespace oarlock {
namespace {

std::string device_name(int backend, int ordinal) {
  const char* name = backend_at(backend).name;
  return backend == 0 ? name : formatted("{}:{}", name, ordinal);
}

void add_devices(std::vector<Device>& list, int backend) {
  const int count = backend_at(backend).device_count();
  for (int ordinal = 0; ordinal < count; ++ordinal)
    list.emplace_back(device_name(backend, ordinal));
}

/// -1 if none has loaded.
int backend_named(std::string_view name) {
  for (int backend = 0; backend < backend_count(); ++backend) {
    if (backend_at(backend).name == name) return backend;
  }
  return -1;
}

}  // namespace

Device::Device(std::string_view name) {
  // Only the back end that is named is asked for its devices, since that starts its driver.
  const std::string_view family = name.substr(0, name.find(':'));
  if (backend_named(family) < 0) load_shipped_plugins();
  backend_ = backend_named(family);
  const int count = backend_ < 0 ? 0 : backend_at(backend_).device_count();
  for (; ordinal_ < count; ++ordinal_) {
    if (name == family || name == device_name(backend_, ordinal_)) return;
  }
  std::string known;
  for (const Device device : devices()) known += (known.empty() ? "" : ", ") + device.name();
  fail<ValueError>("Device", "there is no device \"{}\", only {}{}", name, known,
                   backend_ < 0 ? load_shipped_plugins()
                   : count == 0
                       ? formatted("; the {} back end found no driver or no device", family)
                       : "");
}

std::string Device::name() const { return device_name(backend_, ordinal_); }

std::vector<Device> loaded_devices() {
  std::vector<Device> list;
  for (int backend = 0; backend < backend_count(); ++backend) add_devices(list, backend);
  return list;
}

std::vector<Device> devices() {
  load_shipped_plugins();
  return loaded_devices();
}

std::vector<Device> load_backend(const std::string& path) {
  std::vector<Device> list;
  add_devices(list, load_plugin(path));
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
  Launch("Stream::create", device).run(&OarlockBackend::create_stream, &state->handle);
  Stream stream;
  stream.state_ = std::move(state);
  return stream;
}

Stream Stream::borrow(Device device, void* handle, std::shared_ptr<void> owner) {
  Stream stream;
  stream.state_ = std::make_shared<State>(State{device, handle, std::move(owner)});
  return stream;
}

void Stream::synchronize() const {
  const Context context{.stream = *this};
  Launch("synchronize", device(), context).synchronize();
}

}  // namespace oarlock
