#include "framework.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <unordered_map>

#include "core/layout.h"
#include "oarlock/runtime.h"

namespace oarlock::python {
namespace {

bool follows_frameworks = true;

// Idle OpenMP threads spin for milliseconds, and would take the cores from threads of ours.
using OpenMpParallel = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
OpenMpParallel openmp_parallel = nullptr;
thread_local int openmp_threads = 1;

void run_on_openmp(void (*work)(void*), void* data, int threads) {
  struct Job {
    void (*work)(void*);
    void* data;
    std::atomic<int> seats;
  } job{work, data, threads};
  // A smaller team would make the runtime end the spare threads, and start them again later.
  openmp_parallel(
      [](void* erased) {
        Job& shared = *static_cast<Job*>(erased);
        if (shared.seats-- > 0) shared.work(shared.data);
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

bool is_forked_child = false;
// GNU OpenMP hangs in the child of a process that has used it.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

/// Adapters and frameworks live until the process ends, so their references are never given back.
nb::handle forever(nb::object object) { return object.is_none() ? nb::handle() : object.release(); }

}  // namespace

Framework::Framework(nb::handle adapter)
    : adapter(adapter),
      route_(forever(adapter.attr("route"))),
      thread_count_(forever(adapter.attr("thread_count"))),
      exchange_table_(exchange_table_of(adapter.attr("array_type"))),
      lends_threads_(find_openmp(adapter.attr("openmp_library"))) {}

const Framework& Framework::numpy() {
  // Not a static's initialiser: importing may let go of the GIL, and its guard would deadlock.
  static const Framework* framework = nullptr;
  if (framework == nullptr) {
    const auto* made =
        new Framework(forever(nb::module_::import_("oarlock._adapter").attr("NUMPY")));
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
  const nb::object adapter = nb::module_::import_("oarlock._adapter").attr("adapter_for")(object);
  const Framework* framework = adapter.is_none() ? nullptr : &with(adapter);
  return by_type[type.inc_ref().ptr()] = framework;
}

Borrowed Framework::borrow(Place place, nb::handle array) const {
  if (this == &numpy()) return from_numpy(place, array);
  if (exchange_table_ != nullptr) return from_dlpack(place, array, exchange_table_);
  Borrowed borrowed = from_dlpack(place, adapter.attr("exportable")(array), nullptr);
  if (nb::cast<bool>(adapter.attr("is_always_writable"))) {
    TensorAccess::storage(borrowed.tensor).read_only = false;
  }
  return borrowed;
}

nb::object Framework::give(const Tensor& x) const {
  if (this == &numpy()) return to_numpy(x);
  if (exchange_table_ != nullptr) return to_exchanged(x, exchange_table_);
  return adapter.attr("from_dlpack")(to_dlpack_source(x));
}

Route Framework::route(std::span<PyObject*> arrays) const {
  if (!route_.is_valid()) return Route::direct;
  const nb::object answer =
      nb::steal(PyObject_Vectorcall(route_.ptr(), arrays.data(), arrays.size(), nullptr));
  if (!answer.is_valid()) throw nb::python_error();
  return static_cast<Route>(PyLong_AsLong(answer.ptr()));
}

Context Framework::context() const {
  if (!thread_count_.is_valid()) return {};
  const int theirs = nb::cast<int>(thread_count_());
  const int ours = follows_frameworks ? theirs : num_threads();
  const bool borrows =
      lends_threads_ && openmp_parallel != nullptr && !is_forked_child && ours <= theirs;
  openmp_threads = theirs;
  return {.max_threads = ours, .team = borrows ? run_on_openmp : nullptr};
}

void use_own_thread_count(int count) {
  set_num_threads(count);
  follows_frameworks = false;
}

}  // namespace oarlock::python
