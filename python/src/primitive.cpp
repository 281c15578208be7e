#include "primitive.h"

#include "arguments.h"
#include "attributes.h"
#include "bindings.h"
#include "core/fail.h"
#include "ops/sparse.h"
#include "options.h"

namespace oarlock::python {
namespace {

using namespace ops;

/// `result` in memory of its own, which a framework may keep. Unless it must be dense, a broadcast
/// stays one.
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

/// Runs an operator on arrays whose memory can be read, and gives a result of its own memory.
nb::object run(const char* name, const nb::dict& attributes, nb::handle plan, nb::handle record,
               nb::handle a, nb::handle b, nb::handle c) {
  const Operator& op = find_operator(name);
  Arguments args(op.name, {a, b, c}, nb::none(), Route::direct);
  const std::array inputs = {args.optional_array(a, "a"), args.optional_array(b, "b"),
                             args.optional_array(c, "c")};
  Call call{op,
            {if_defined(inputs[0]), if_defined(inputs[1]), if_defined(inputs[2])},
            attributes_from_dict(attributes)};
  if (nb::isinstance<Groups>(plan)) call.groups = nb::inst_ptr<Groups>(plan);
  if (nb::isinstance<Graph>(plan)) call.graph = nb::inst_ptr<Graph>(plan);
  const Tensor result = Arguments::without_lock(
      [&] { return detached(execute(call, args.context()), inputs, true, args.context()); });
  return flag_from(record) ? give_recorded(args.framework(), call, result, plan,
                                           {nb::borrow(a), nb::borrow(b), nb::borrow(c)})
                           : args.framework().give(result);
}

/// `(steps, gradients)`, where a step is `(name, attributes, input slots, plan use)`.
nb::tuple describe(const Program& program) {
  const auto slots = [](const auto& list) { return nb::make_tuple(list[0], list[1], list[2]); };
  nb::list steps;
  for (const Step& step : program.steps) {
    steps.append(nb::make_tuple(step.op->name, attributes_to_dict(step.attributes),
                                slots(step.inputs), static_cast<int>(step.plan)));
  }
  return nb::make_tuple(steps, slots(program.gradients));
}

/// `kinds` has `(rank, dtype)` or `None` for each input, then for the output.
nb::tuple gradient_program(const char* name, const nb::dict& attributes, const nb::tuple& kinds,
                           unsigned wanted) {
  CallKinds known;
  for (size_t i = 0; i < known.size(); ++i) {
    if (kinds[i].is_none()) continue;
    known[i] = {true, nb::cast<int>(kinds[i][0]),
                dtype_named(nb::cast<const char*>(kinds[i][1])).value()};
  }
  return describe(
      differentiate(find_operator(name), attributes_from_dict(attributes), known, wanted));
}

/// Returns a mask of the inputs, then the output, that `backward` needs.
unsigned prepare(Recorded& call, unsigned wanted) {
  call.wanted = wanted;
  call.prepared = call.program(wanted);
  unsigned needed = 0;
  for (int slot = 0; slot <= kOutput; ++slot) needed |= call.prepared.reads(slot) ? 1U << slot : 0;
  return needed;
}

/// No version shows an assignment to `.data`, or what a hook for saved tensors gives back.
void require_as_recorded(const Recorded& call, int slot, const Tensor& saved) {
  const Tensor& recorded = call.tensors[slot];
  if (saved.shape() == recorded.shape() && saved.dtype() == recorded.dtype()) return;
  fail<ValueError>("grad", "the gradient of {} needs its {}, which was {}{} but is now {}{}",
                   call.op->name, slot == kOutput ? "result" : call.op->arguments[slot],
                   recorded.dtype(), recorded.shape(), saved.dtype(), saved.shape());
}

/// The whole gradient program in one call. A gradient that is `upstream` comes back as that object,
/// and a sparse one as the adapter makes it.
nb::tuple backward(const Recorded& call, bool dense, nb::handle upstream, nb::handle a,
                   nb::handle b, nb::handle c, nb::handle output) {
  Arguments args("grad", {upstream, a, b, c, output}, nb::none(), Route::direct);
  const std::array borrowed = {args.optional_array(a, "a"), args.optional_array(b, "b"),
                               args.optional_array(c, "c"), args.optional_array(output, "output"),
                               args.array(upstream, "upstream")};
  auto saved = call.tensors;
  for (int slot = 0; slot <= kOutput; ++slot) {
    if (!borrowed[slot].defined()) continue;
    require_as_recorded(call, slot, borrowed[slot]);
    saved[slot] = borrowed[slot];
  }
  const Tensor& flowing = borrowed[kUpstream];
  const auto passes = [&](const Tensor& gradient) { return is_same_view(gradient, flowing); };
  const bool is_sparse = call.sparse_grad && (call.wanted & 1U) != 0;
  SparseRows sparse;
  const Gradients gradients = Arguments::without_lock([&] {
    Gradients results;
    if (is_sparse) {
      auto [table, others] = sparse_gradients(call, call.prepared, saved, flowing, args.context());
      sparse = std::move(table);
      results = std::move(others);
    } else {
      results = evaluate(call.prepared, saved, flowing, call.plan, args.context());
    }
    for (Tensor& gradient : results) {
      if (gradient.defined() && !passes(gradient)) {
        gradient = detached(gradient, borrowed, dense, args.context());
      }
    }
    return results;
  });
  const auto give = [&](const Tensor& gradient) {
    return !gradient.defined() ? nb::none()
           : passes(gradient)  ? nb::borrow(upstream)
                               : args.framework().give(gradient);
  };
  const nb::object first =
      is_sparse
          ? args.framework().adapter.attr("sparse_gradient")(give_sparse(args.framework(), sparse))
          : give(gradients[0]);
  return nb::make_tuple(first, give(gradients[1]), give(gradients[2]));
}

}  // namespace

nb::tuple describe(const Operator& op, const Attributes& attributes) {
  return nb::make_tuple(op.name, attributes_to_dict(attributes));
}

nb::object give_recorded(const Framework& framework, const Call& call, const Tensor& result,
                         nb::handle plan, const std::array<nb::object, kMaxInputs>& inputs) {
  nb::object array = framework.give(result);
  if (!is_float(result.dtype())) return array;
  // In a tuple, the result is not taken for one more input.
  return framework.adapter.attr("record")(Recorded(call, result), plan, nb::make_tuple(array),
                                          inputs[0], inputs[1], inputs[2]);
}

nb::tuple give_sparse(const Framework& framework, const SparseRows& sparse) {
  return nb::make_tuple(framework.give(sparse.rows), framework.give(sparse.values), sparse.height);
}

Recorded::Recorded(const Call& call, const Tensor& result) : SavedCall(call, result) {
  for (Tensor& x : tensors) TensorAccess::drop_storage(x);
}

void bind_primitives(nb::module_& module) {
  bind(module, "run", run);
  module.def("gradient_program", gradient_program);
  const auto maybe = nb::arg().none();
  nb::class_<Recorded>(module, "Recorded")
      .def("prepare", prepare)
      .def("backward", backward, nb::arg(), maybe, maybe, maybe, maybe, maybe)
      .def_ro("sparse_grad", &Recorded::sparse_grad)
      .def("program", [](const Recorded& call) { return describe(call.prepared); })
      .def("input_kinds", [](const Recorded& call) {
        nb::list kinds;
        for (int i = 0; i < kMaxInputs; ++i) {
          const Tensor& x = call.tensors[i];
          kinds.append(
              nb::make_tuple(attributes_to_dict(x.shape())["dims"], name_of(x.dtype()).data()));
        }
        return kinds;
      });
}

}  // namespace oarlock::python
