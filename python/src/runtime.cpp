#include "oarlock/runtime.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <ranges>

#include "arguments.h"
#include "bindings.h"
#include "core/fail.h"
#include "oarlock/elementwise.h"
#include "options.h"

namespace oarlock::python {
namespace {

std::vector<std::string> names_of(const std::vector<Device>& list) {
  return list | std::views::transform(&Device::name) | std::ranges::to<std::vector>();
}

/// A NumPy array on the CPU, and elsewhere what a `DeviceArray` holds.
nb::object copy_to_device(nb::handle array, const std::string& name) {
  Arguments args("to_device", {array}, nb::none(), Route::direct);
  if (args.framework().plain_route(array) != Route::direct) {
    fail<ValueError>(args.name(), "x is being differentiated or traced, which a copy would lose");
  }
  const Tensor& x = args.array(array, "x");
  const Tensor copy = Arguments::without_gil([&] {
    Tensor moved = to_device(x, Device(name), args.context());
    // It will be used on the default stream.
    if (moved.device() == x.device() && args.context().stream.handle() != nullptr) {
      args.context().stream.synchronize();
    }
    return moved;
  });
  return copy.device().is_cpu() ? to_numpy(copy) : to_dlpack_source(copy);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind(module, "set_num_threads", [](nb::handle count) {
    const int64_t wanted = integer_from({"set_num_threads", "the count"}, count);
    use_own_thread_count(static_cast<int>(std::clamp<int64_t>(wanted, INT32_MIN, INT32_MAX)));
  });
  module.def("num_threads", &num_threads);
  module.def("blas_fallbacks", &blas_fallbacks);
  const nb::call_guard<GilRelease> no_gil;
  module.def("devices", [] { return names_of(devices()); }, no_gil);
  module.def("load_backend", [](const nb::bytes& path) {
    const std::string text(path.c_str(), path.size());
    return Arguments::without_gil([&] { return names_of(load_backend(text)); });
  });
  bind(module, "to_device", copy_to_device);
  module.def("check_errors", &check_errors_of_frameworks);
  module.def("empty_cache", &empty_cache, no_gil);
  module.def("simd_targets", &simd_targets);
  module.def("set_simd_target", &set_simd_target);
}

}  // namespace oarlock::python
