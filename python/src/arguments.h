#pragma once

#include <array>
#include <forward_list>

#include "dispatch/call.h"
#include "framework.h"
#include "gil.h"
#include "oarlock/plans.h"

namespace oarlock::python {

/// The arguments of one call from Python, converted and checked. What it returns lives as long as
/// it does.
class Arguments final : private ops::Interceptor {
 public:
  /// `arrays` are all the arguments that may be arrays. They decide the framework, which
  /// chooses the route unless one is given. Beside another's arrays, NumPy's may only be indices.
  Arguments(const char* name, const SmallVector<nb::handle, 8>& arrays, nb::handle out,
            std::optional<Route> route = {});
  ~Arguments() {
    if (!gpu_.is_cpu()) framework_->synchronize_if_no_stream(gpu_);
  }
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  const Tensor& array(nb::handle object, const char* argument);
  /// Undefined for `None`.
  const Tensor& optional_array(nb::handle object, const char* argument);
  /// As `array`, but a list or a number takes the type of `model`.
  const Tensor& array_like(nb::handle object, const char* argument, const Tensor& model);
  /// An unsigned value past int64 raises, unless there is an `out_of_range` and it skips.
  const Tensor& integers(nb::handle object, const char* argument, nb::handle out_of_range = {});
  IndexArg index(nb::handle object, const char* argument, nb::handle out_of_range = {});
  const Graph& graph(nb::handle object);
  /// The option, except that a framework with no sparse gradients records dense ones.
  bool sparse_grad(nb::handle object) const;
  /// Converts `out`. Call this once, before converting the other arrays.
  const Tensor& out();

  const char* name() const { return name_; }
  const Context& context() const { return context_; }
  const Framework& framework() const { return *framework_; }
  Route route() const { return route_; }

  /// Calls `function`, which calls one public operator, and returns its result as an array, or
  /// several as a tuple. Unless the route is direct, the operator's call is intercepted.
  template <class Function>
  nb::object run(const Function& function) {
    if (route_ == Route::direct) return finish(without_gil(function));
    {
      const ops::InterceptorScope scope(this);
      function();
    }
    return std::move(delegated_result_);
  }

  template <class Function>
  static auto without_gil(const Function& function) {
    const GilRelease no_gil;
    return function();
  }

 private:
  struct Entry {
    Borrowed borrowed;
    /// The Python object, or invalid if that was not an array of the framework.
    nb::handle source;
  };

  Entry& add(Entry entry);
  /// The array that `x` came from.
  nb::object source_of(const Tensor& x, const Context& context) const;
  Entry& convert(nb::handle object, const char* argument);
  [[noreturn]] void refuse_mix(nb::handle object) const;
  /// Uploads a tensor that came from a list, if an earlier argument is on a GPU.
  void move_to_gpu(Tensor& list) const;
  nb::object finish(const ops::Results& results) const;
  ops::Results intercept(const ops::Call& call, const Context& context, const Tensor& out) override;

  const char* name_;
  const Framework* framework_ = nullptr;
  /// The first array of that framework.
  nb::handle first_array_;
  Route route_;
  Context context_;
  /// The GPU of the first array that is on one, or else the CPU.
  Device gpu_;
  nb::handle out_object_;
  nb::handle plan_object_ = nb::none();
  nb::object native_plan_;
  /// Keeps the first plan alive in a call that has two.
  nb::object earlier_plan_;
  nb::object delegated_result_;
  /// Entries never move, and the first few need no allocation.
  std::array<std::optional<Entry>, 6> entries_;
  std::forward_list<Entry> further_entries_;
  size_t count_ = 0;
};

}  // namespace oarlock::python
