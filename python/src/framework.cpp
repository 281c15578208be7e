#include "framework.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <unordered_map>
#include <vector>

#include "core/dlpack.h"
#include "core/fail.h"
#include "core/launch.h"
#include "framework_allocator.h"
#include "gil.h"
#include "oarlock/runtime.h"
#include "router.h"

namespace oarlock::python {
namespace {

bool uses_framework_thread_count = true;

// Idle OpenMP threads spin for milliseconds, and would take the cores from threads of ours.
using OpenMpParallel = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
OpenMpParallel openmp_parallel = nullptr;
thread_local int openmp_threads = 1;

void run_on_openmp(void (*work)(void*), void* data, int threads) {
  struct Job {
    void (*work)(void*);
    void* data;
    std::atomic<int> workers_left;
  } job{work, data, threads};
  // A smaller team would make the runtime end the spare threads, and start them again later.
  openmp_parallel(
      [](void* erased) {
        Job& shared = *static_cast<Job*>(erased);
        if (shared.workers_left-- > 0) shared.work(shared.data);
      },
      &job, openmp_threads, 0);
}

bool find_openmp(nb::handle library) {
  if (library.is_none()) return false;
  void* handle = dlopen(nb::cast<const char*>(library), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return false;
  openmp_parallel = reinterpret_cast<OpenMpParallel>(dlsym(handle, "GOMP_parallel"));
  return true;
}

/// Whether the process has run no `exec` since its `fork`. Yes is the safe answer if Linux won't
/// say.
bool was_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  // The flags are the seventh field after the program's name, which may hold any character.
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  return !(fields >> flags) || (flags & kForkedWithoutExec) != 0;
}

// GNU OpenMP hangs in the child of a process that has used it, even before this module was loaded.
bool is_forked_child = was_forked();
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

/// Adapters live until the process ends, so their references are never released. Null for `None`.
nb::handle leak(nb::object object) { return object.is_none() ? nb::handle() : object.release(); }

/// The last tensor on a stream may be released where the GIL is not held.
void release_on_any_thread(PyObject* object) {
  if (!nb::is_alive()) return;
  const PyGILState_STATE state = or_sleep_at_shutdown(PyGILState_Ensure);
  Py_DECREF(object);
  PyGILState_Release(state);
}

const DLPackExchangeAPI* as_table(const void* table) {
  return static_cast<const DLPackExchangeAPI*>(table);
}

std::vector<std::pair<const Framework*, Device>> gpus_in_use;

}  // namespace

Framework::Framework(nb::handle adapter)
    : adapter(adapter),
      route_(leak(adapter.attr("route"))),
      thread_count_(leak(adapter.attr("thread_count"))),
      current_stream_(leak(adapter.attr("current_stream"))),
      allows_tf32_(leak(adapter.attr("allows_tf32"))),
      exchange_table_(exchange_table_of(adapter.attr("array_type"))),
      has_openmp_(find_openmp(adapter.attr("openmp_library"))) {
  // The framework's allocator is stream-ordered, so it is safe only if we run on the same stream.
  const DLPackExchangeAPI* table = as_table(exchange_table_);
  if (table != nullptr && exposes_streams() && table->managed_tensor_allocator != nullptr) {
    allocator_ = new FrameworkAllocator(table->managed_tensor_allocator);
  }
}

const Framework& Framework::numpy() {
  // Not a static's initialiser: importing may release the GIL, and the guard would deadlock.
  static const Framework* framework = nullptr;
  if (framework == nullptr) {
    const auto* made = new Framework(leak(hooks().attr("NUMPY")));
    if (framework == nullptr) framework = made;
  }
  return *framework;
}

const Framework& Framework::with(nb::handle adapter) {
  static std::unordered_map<PyObject*, const Framework> by_adapter;
  if (adapter.is(numpy().adapter)) return numpy();
  if (const auto known = by_adapter.find(adapter.ptr()); known != by_adapter.end()) {
    return known->second;
  }
  return by_adapter.emplace(adapter.ptr(), Framework(adapter.inc_ref())).first->second;
}

const Framework* Framework::of(nb::handle object) {
  static std::unordered_map<PyObject*, const Framework*> by_type;
  const nb::handle type = object.type();
  if (const auto known = by_type.find(type.ptr()); known != by_type.end()) return known->second;
  const nb::object adapter = hooks().attr("adapter_for")(object);
  const Framework* framework = adapter.is_none() ? nullptr : &with(adapter);
  return by_type[type.inc_ref().ptr()] = framework;
}

Borrowed Framework::borrow(ArgumentName place, nb::handle array) const {
  if (this == &numpy()) return from_numpy(place, array);
  if (exchange_table_ != nullptr) return from_dlpack(place, array, exchange_table_);
  Borrowed borrowed =
      from_dlpack(place, adapter.attr("exportable")(array), nullptr, exposes_streams());
  if (nb::cast<bool>(adapter.attr("is_always_writable"))) {
    TensorAccess::storage(borrowed.tensor).read_only = false;
  }
  return borrowed;
}

nb::object Framework::to_array(const Tensor& x) const {
  if (this == &numpy()) return to_numpy(x);
  if (!x.device().is_cpu()) synchronize_if_no_stream(x.device());
  if (exchange_table_ != nullptr) return to_framework_array(x, exchange_table_);
  return adapter.attr("from_dlpack")(to_dlpack_source(x));
}

Route Framework::route(std::span<PyObject*> arrays) const {
  if (!route_.is_valid()) return Route::direct;
  if (nb::isinstance<Router>(route_)) return nb::inst_ptr<Router>(route_)->route(arrays);
  const nb::object answer =
      nb::steal(PyObject_Vectorcall(route_.ptr(), arrays.data(), arrays.size(), nullptr));
  if (!answer.is_valid()) throw nb::python_error();
  return static_cast<Route>(PyLong_AsLong(answer.ptr()));
}

Route Framework::plain_route(nb::handle array) const {
  return static_cast<Route>(nb::cast<int>(adapter.attr("plain_route")(array)));
}

Context Framework::context() const {
  if (!thread_count_.is_valid()) return {};
  const int theirs = nb::cast<int>(thread_count_());
  const int ours = uses_framework_thread_count ? theirs : num_threads();
  const bool borrows =
      has_openmp_ && openmp_parallel != nullptr && !is_forked_child && ours <= theirs;
  openmp_threads = theirs;
  return {.max_threads = ours, .team = borrows ? run_on_openmp : nullptr};
}

bool Framework::exposes_streams() const {
  return current_stream_.is_valid() ||
         (exchange_table_ != nullptr && as_table(exchange_table_)->current_work_stream != nullptr);
}

Stream Framework::current_stream(Device device) const {
  if (current_stream_.is_valid()) {
    nb::object stream = current_stream_(device.ordinal());
    if (stream.is_none()) return Stream::borrow(device, nullptr);
    void* handle = PyLong_AsVoidPtr(nb::object(stream.attr("ptr")).ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return Stream::borrow(device, handle, {stream.release().ptr(), release_on_any_thread});
  }
  void* handle = nullptr;
  if (exposes_streams() &&
      as_table(exchange_table_)->current_work_stream(kDLCUDA, device.ordinal(), &handle) != 0) {
    throw nb::python_error();
  }
  return Stream::borrow(device, handle);
}

Context Framework::context(Device device) const {
  if (device.is_cpu() || !dlpack::is_cuda(device)) return context();
  if (!std::ranges::contains(gpus_in_use, std::pair(this, device))) {
    gpus_in_use.emplace_back(this, device);
  }
  return {.stream = current_stream(device),
          .allocator = allocator_,
          .allow_tf32 = allows_tf32_.is_valid() && nb::cast<bool>(allows_tf32_())};
}

void Framework::synchronize_if_no_stream(Device device) const {
  if (exposes_streams() || !dlpack::is_cuda(device)) return;
  // The status can be ignored: device errors are sticky, so the next call reports one.
  const GilRelease no_gil;
  OarlockCall call = call_on(device, {});
  backend_of(device).synchronize(&call);
}

void check_errors_of_frameworks() {
  std::vector<Stream> streams(1);
  for (const auto& [framework, device] : std::vector(gpus_in_use)) {
    streams.push_back(framework->context(device).stream);
  }
  const GilRelease no_gil;
  for (const Stream& stream : streams) check_errors(stream);
}

void use_own_thread_count(int count) {
  set_num_threads(count);
  uses_framework_thread_count = false;
}

}  // namespace oarlock::python
