#include "recorded.h"

#include "arguments.h"
#include "attributes.h"
#include "bindings.h"
#include "core/fail.h"
#include "gradient/sparse.h"
#include "options.h"

namespace oarlock::python {
namespace {

using namespace ops;

/// The framework keeps the elements of its tensors.
struct Recorded : SavedCall {
  Recorded(const Call& call, const Results& results) : SavedCall(call, results) {
    for (Tensor& x : tensors) TensorAccess::drop_storage(x);
  }

  /// The program for the gradients that were last said to be wanted.
  Program prepared{slots()};
};

/// `wanted` has a flag for each input. Returns `tensors`, the inputs and then the outputs, with
/// `None` for those that `backward` does not need.
nb::tuple prepare(Recorded& call, const nb::tuple& wanted, const nb::tuple& tensors) {
  call.prepared = call.program([&](int i) { return flag_from(wanted[i]); });
  return tuple_of(call.slots().saved(), [&](int slot) {
    return call.prepared.reads(slot) ? nb::object(tensors[slot]) : nb::none();
  });
}

/// No version shows an assignment to `.data`, or what a hook for saved tensors gives back.
void require_as_recorded(const Recorded& call, int slot, const Tensor& saved) {
  const Tensor& recorded = call.tensors[slot];
  if (saved.shape() == recorded.shape() && saved.dtype() == recorded.dtype()) return;
  fail<ValueError>("grad", "the gradient of {} needs its {}, which was {}{} but is now {}{}",
                   call.op->name, call.name_of(slot), recorded.dtype(), recorded.shape(),
                   saved.dtype(), saved.shape());
}

/// The whole gradient program in one call. `arrays` has what `prepare` returned, and then the
/// upstream gradients. A gradient that is the first upstream itself is returned as that same
/// object. A sparse gradient is built by the adapter.
nb::tuple backward(const Recorded& call, bool dense, const nb::tuple& arrays) {
  const Slots slots = call.slots();
  SmallVector<nb::handle, 8> objects;
  for (const nb::handle array : arrays) objects.push_back(array);
  Arguments args("grad", objects, nb::none(), Route::direct);
  SmallVector<Tensor, 5> borrowed;
  for (const nb::handle array : objects)
    borrowed.push_back(args.optional_array(array, "a saved tensor"));
  Tensors saved;
  for (int slot = 0; slot < slots.saved(); ++slot) {
    if (borrowed[slot].defined()) require_as_recorded(call, slot, borrowed[slot]);
    saved.push_back(borrowed[slot].defined() ? borrowed[slot] : call.tensors[slot]);
  }
  Results upstreams;
  for (int k = 0; k < slots.outputs; ++k) upstreams.push_back(borrowed[slots.upstream(k)]);
  const Tensor& upstream = borrowed[slots.upstream(0)];
  const auto passes = [&](const Tensor& x) {
    return upstream.defined() && is_same_view(x, upstream);
  };
  const bool is_sparse = call.sparse_grad && call.prepared.results[0] != kNoSlot;
  SparseRows sparse;
  const Tensors gradients = Arguments::without_gil([&] {
    const auto with_sparse_table = [&] {
      auto [table, others] =
          call.op->sparse_gradient({call, call.prepared, saved, upstream, args.context()});
      sparse = std::move(table);
      return std::move(others);
    };
    Tensors results =
        is_sparse ? with_sparse_table()
                  : evaluate(call.prepared, saved, std::move(upstreams), call.plan, args.context());
    for (Tensor& gradient : results) {
      if (gradient.defined() && !passes(gradient)) {
        gradient = detached(gradient, borrowed, dense, args.context());
      }
    }
    return results;
  });
  return tuple_of(slots.inputs, [&](int i) -> nb::object {
    if (i == 0 && is_sparse) {
      return args.framework().adapter.attr("sparse_gradient")(
          to_sparse_tuple(args.framework(), sparse));
    }
    if (!gradients[i].defined()) return nb::none();
    return passes(gradients[i]) ? nb::borrow(objects[slots.upstream(0)])
                                : args.framework().to_array(gradients[i]);
  });
}

}  // namespace

nb::tuple to_arrays(const Framework& framework, const Results& results) {
  return tuple_of(results.size(), [&](int k) { return framework.to_array(results[k]); });
}

nb::tuple to_sparse_tuple(const Framework& framework, const SparseRows& sparse) {
  return nb::make_tuple(framework.to_array(sparse.rows), framework.to_array(sparse.values),
                        sparse.height);
}

nb::object to_recorded_arrays(const Framework& framework, const Call& call, const Results& results,
                              nb::handle plan, const nb::tuple& inputs) {
  const nb::tuple arrays = to_arrays(framework, results);
  if (std::ranges::none_of(results, is_float, &Tensor::dtype)) {
    return results.size() == 1 ? nb::object(arrays[0]) : nb::object(arrays);
  }
  // In a tuple, the results are not taken for more inputs.
  const std::array<nb::object, 3> first{nb::cast(Recorded(call, results)), nb::borrow(plan),
                                        arrays};
  const nb::tuple arguments = tuple_of(3 + call.op.input_count(), [&](int i) {
    return i < 3 ? first[i] : nb::object(inputs[i - 3]);
  });
  const nb::object record = framework.adapter.attr("record");
  return record(*arguments);
}

Tensor detached(const Tensor& result, std::span<const Tensor> borrowed, bool dense,
                const Context& context) {
  const Launch launch("grad", result.device(), context);
  if (result.numel() == 0 || (dense && !result.is_dense())) {
    return launch.copied(result, result.dtype());
  }
  const bool shares = std::ranges::any_of(borrowed, [&](const Tensor& other) {
    return other.defined() && &TensorAccess::storage(other) == &TensorAccess::storage(result);
  });
  if (!shares) return result;
  const Tensor copy = launch.copied(without_repeats(result), result.dtype());
  return copy.shape() == result.shape() ? copy : broadcast(copy, result.shape());
}

nb::tuple describe(const Program& program) {
  const auto slots = [](const SmallVector<int>& list) {
    return tuple_of(list.size(), [&](int i) { return list[i]; });
  };
  nb::list steps;
  for (const Step& step : program.steps) {
    const nb::tuple results = tuple_of(step.op->outputs, [&](int k) { return step.result + k; });
    steps.append(nb::make_tuple(step.op->name, attributes_to_dict(step.attributes),
                                static_cast<int>(step.plan), slots(step.inputs), results));
  }
  return nb::make_tuple(steps, slots(program.results));
}

void bind_recorded(nb::module_& module) {
  nb::class_<Recorded>(module, "Recorded")
      .def("prepare", prepare)
      .def("backward", backward)
      .def_ro("sparse_grad", &Recorded::sparse_grad)
      .def("program", [](const Recorded& call) { return describe(call.prepared); })
      .def("kinds", [](const Recorded& call) {
        return tuple_of(call.slots().saved(), [&](int i) {
          const Tensor& x = call.tensors[i];
          return nb::make_tuple(list_of(x.shape()), name_of(x.dtype()).data());
        });
      });
}

}  // namespace oarlock::python
