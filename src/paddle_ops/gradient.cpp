// A `_grad` traces its forward pass without running it, and then runs the gradient rules.
#include "paddle_ops/gradient.h"

#include "dispatch/checks.h"
#include "gradient/evaluate.h"
#include "oarlock/elementwise.h"

namespace oarlock::paddle_ops {
namespace {

using ops::is_placeholder;
using ops::kAbsent;
using ops::placeholder;

/// The calls that lead from some tensors to a result, traced but not run. The first takes those
/// tensors, and each of the others the result of the one before.
class Chain final : public ops::Interceptor {
 public:
  /// Sources are told apart by address, since one tensor may fill several slots.
  using Sources = SmallVector<const Tensor*>;

  template <class Forward>
  Chain(const Sources& sources, const Forward& forward) : sources_(sources) {
    const ops::InterceptorScope scope(this);
    forward();
  }

  const Tensor& result() { return links_.back().result(); }
  /// Saves running the forward pass for a rule that reads its result.
  void know_result(const Tensor& result) { links_.back().result() = result; }

  /// Undefined if it is zero, and otherwise perhaps a view. `refuse` is given a source that a rule
  /// reads but that is a placeholder.
  Tensor gradient(const Tensor& source, Tensor upstream, const Context& context,
                  const Tensor& buffer, const std::function<void(const Tensor*)>& refuse) {
    for (size_t i = links_.size(); i-- > 0 && upstream.defined();) {
      Link& link = links_[i];
      const auto input =
          i > 0 ? link.chained_input
                : static_cast<int>(std::ranges::find(link.origins, &source) - link.origins.begin());
      const ops::Program program = link.program([&](int each) { return each == input; });
      const int output = link.slots().output(0);
      for (int slot = 0; slot <= output; ++slot) {
        if (!is_placeholder(link.tensors[slot]) || !program.reads(slot)) continue;
        if (i == 0 && slot != output) refuse(link.origins[slot]);
        link.tensors[slot] = computed_result(slot == output ? i : i - 1, context);
      }
      upstream = evaluate_into(i == 0 ? buffer : kAbsent, input, program, link.tensors, upstream,
                               link.plan, context);
    }
    return upstream;
  }

 private:
  struct Link : ops::SavedCall {
    /// The addresses of the inputs, which are compared but never dereferenced.
    Sources origins;
    int chained_input;

    Tensor& result() { return tensors[slots().output(0)]; }
  };

  ops::Results intercept(const ops::Call& call, const Context& context,
                         const Tensor& out) override {
    int chained = -1;
    for (int i = 0; i < call.inputs.size(); ++i) {
      if (call.inputs[i] == nullptr) continue;
      if (is_placeholder(call[i]) || std::ranges::count(sources_, call.inputs[i]) > 0) chained = i;
    }
    if (chained < 0) return execute_all(call, context, out);
    const auto [shape, dtype] = ops::TensorType(call.op.infer(call)[0]);
    ops::Results results{placeholder(shape, dtype, call[chained].device())};
    links_.push_back({{call, results}, call.inputs, chained});
    return results;
  }

  Tensor computed_result(size_t i, const Context& context) {
    Link& link = links_[i];
    if (!is_placeholder(link.result())) return link.result();
    if (i > 0) link.tensors[link.chained_input] = computed_result(i - 1, context);
    ops::Call call{*link.op, {}, link.attributes};
    for (int k = 0; k < link.slots().inputs; ++k)
      call.inputs.push_back(ops::if_defined(link.tensors[k]));
    link.plan.attach_to(call);
    return link.result() = invoke(call, context);
  }

  Sources sources_;
  std::vector<Link> links_;
};

/// An output for each data slot, named by its alias if the caller used aliases.
Slots every_gradient(const Request& request) {
  Slots gradients;
  for (const SlotRule& rule : request.type().inputs) {
    if (rule.role != Role::data) continue;
    const Slot* given = request.find(rule.name);
    const bool by_alias = !rule.alias.empty() && request.uses_aliases();
    std::string name(given != nullptr ? given->name : by_alias ? rule.alias : rule.name);
    gradients.push_back({std::move(name.append(kGradientSuffix))});
  }
  return gradients;
}

/// A data slot, and the output that its gradient goes to if that is wanted.
struct Source {
  const SlotRule* rule = nullptr;
  Slot* output = nullptr;
  const Slot* input = nullptr;
  /// A placeholder for the input, if the caller left it out.
  std::optional<Slot> stand_in{};
};

class Backward {
 public:
  Backward(Request& request, Slots& outputs)
      : request_(request), upstream_(request[kOutGradient]), context_(request.context()) {
    for (const SlotRule& rule : request.type().inputs) {
      if (rule.role == Role::data) sources_.push_back({&rule});
    }
    for (Slot& output : outputs) assign(output);
    for (Source& source : sources_) find_input(source);
  }

  void run() {
    Chain::Sources tensors;
    for (const Source& source : sources_) tensors.push_back(&source.input->tensor);
    Chain chain(tensors, [&] { request_.type().forward(request_, kAbsent); });
    require_like(upstream_, kOut, chain.result());
    if (const Slot* out = request_.find(kOut)) {
      require_like(*out, kOutGradient, upstream_.tensor);
      chain.know_result(out->tensor);
    }
    for (const Source& source : sources_) check_output(source);

    // The first slot comes last, because its buffer is the one that Paddle shares with Out@GRAD.
    auto staged = ops::Tensors::of_size(sources_.size());
    for (int i = sources_.size(); i-- > 0;) {
      Slot* output = sources_[i].output;
      if (output == nullptr) continue;
      const bool is_staged = i > 0 && output->tensor.defined() && overlaps_input(output->tensor);
      Tensor& target = is_staged ? staged[i] : output->tensor;
      target = gradient(chain, sources_[i].input->tensor, target);
      output->lod = sources_[i].input->lod;
    }
    for (int i = 0; i < sources_.size(); ++i) {
      if (staged[i].defined()) deliver(staged[i], sources_[i].output->tensor);
    }
  }

 private:
  void assign(Slot& output) {
    std::string_view slot = output.name;
    slot.remove_suffix(slot.ends_with(kGradientSuffix) ? kGradientSuffix.size() : slot.size());
    for (Source& source : sources_) {
      if (slot.empty() || (slot != source.rule->name && slot != source.rule->alias)) continue;
      if (source.output != nullptr) fail<ValueError>(kRunOp, "{} is wanted twice", output.name);
      source.output = &output;
      return;
    }
    std::vector<std::string> valid;
    for (const Slot& gradient : every_gradient(request_)) valid.push_back(gradient.name);
    refuse_name("output slot", output.name, valid);
  }

  void find_input(Source& source) {
    const std::string_view name = source.rule->name;
    const auto absent_shape = request_.type().absent_shape;
    const Tensor& model = upstream_.tensor;
    if (request_.find(name) == nullptr && absent_shape != nullptr) {
      if (const auto shape =
              absent_shape(request_, name, model.shape(), source.output != nullptr)) {
        request_.add_placeholder(source.stand_in.emplace(
            Slot{std::string(name), placeholder(*shape, model.dtype(), model.device())}));
      }
    }
    source.input = &request_[name];
  }

  /// An error must come before any buffer is written.
  void check_output(const Source& source) const {
    if (source.output == nullptr) return;
    ops::require_float(kRunOp, source.input->name.c_str(), source.input->tensor);
    ops::require_float(kRunOp, upstream_.name.c_str(), upstream_.tensor);
    const Tensor& buffer = source.output->tensor;
    if (buffer.defined()) require_like(*source.output, source.input->name, source.input->tensor);
  }

  bool overlaps_input(const Tensor& buffer) const {
    const auto overlaps = [&](std::string_view name) {
      const Slot* slot = request_.find(name);
      return slot != nullptr && !is_placeholder(slot->tensor) && may_overlap(slot->tensor, buffer);
    };
    return overlaps(kOutGradient) || overlaps(kOut) ||
           std::ranges::any_of(request_.type().inputs, overlaps, &SlotRule::name);
  }

  Tensor gradient(Chain& chain, const Tensor& x, const Tensor& buffer) {
    const auto refuse = [this](const Tensor* absent) {
      for (const Source& source : sources_) {
        if (&source.input->tensor != absent) continue;
        fail<ValueError>(kRunOp, "a wanted gradient reads the input slot {}, which is missing",
                         source.input->name);
      }
    };
    const Tensor result = chain.gradient(x, upstream_.tensor, context_, buffer, refuse);
    return deliver(result.defined() ? result : ops::constant_like(x, 0, context_), buffer);
  }

  /// `result` in `buffer` if that is defined, or else dense and in memory of its own.
  Tensor deliver(const Tensor& result, const Tensor& buffer) const {
    if (buffer.defined() && is_same_view(result, buffer)) return buffer;
    const bool is_own = &TensorAccess::storage(result) != &TensorAccess::storage(upstream_.tensor);
    if (!buffer.defined() && is_own && result.is_dense()) return result;
    return cast(result, result.dtype(), {buffer, context_});
  }

  Request& request_;
  const Slot& upstream_;
  const Context& context_;
  SmallVector<Source> sources_;
};

}  // namespace

Slots run_gradient(Request& request, const std::optional<Slots>& outputs) {
  Slots results = outputs ? *outputs : every_gradient(request);
  Backward(request, results).run();
  return results;
}

Dims shape_of_result(const Tensor& x, const std::function<Tensor()>& function) {
  return Chain({&x}, function).result().shape();
}

}  // namespace oarlock::paddle_ops
