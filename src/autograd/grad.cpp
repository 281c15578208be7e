#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "autograd/recording.h"
#include "dispatch/checks.h"
#include "gradient/sparse.h"
#include "oarlock/autograd.h"
#include "oarlock/elementwise.h"
#include "oarlock/indexing.h"

namespace oarlock {
namespace {

using namespace ops;

constexpr const char* kName = "grad";

uint64_t identity(const Tensor& x) { return TensorAccess::identity(x); }

std::span<const Tensor> outputs_of(const Node& node) {
  return std::span(node.tensors).subspan(node.slots().inputs);
}

/// Throws if a saved tensor that the program reads has been overwritten.
Program checked_program(const Node& node, const Wanted& wanted) {
  Program program = node.program(wanted);
  for (int slot = 0; slot < node.tensors.size(); ++slot) {
    if (program.reads(slot) &&
        TensorAccess::storage(node.tensors[slot]).version != node.versions[slot]) {
      fail<ValueError>(kName, "the gradient of {} needs its {}, which has been overwritten",
                       node.op->name, node.name_of(slot));
    }
  }
  return program;
}

class BackwardPass {
 public:
  BackwardPass(const Recording& recording, const std::vector<Tensor>& inputs,
               const GradOptions& options, bool allows_sparse)
      : nodes_(recording.nodes()),
        end_(nodes_.size()),
        context_(options.context),
        is_recorded_(options.create_graph) {
    for (const Tensor& x : inputs) wanted_.insert(identity(x));
    dependent_ = wanted_;
    if (allows_sparse) may_be_sparse_ = wanted_;
    for (const Node& node : nodes_) {
      if (!std::ranges::any_of(std::views::iota(0, node.slots().inputs), dependent_inputs(node)))
        continue;
      for (const Tensor& output : outputs_of(node)) {
        dependent_.insert(identity(output));
        may_be_sparse_.erase(identity(output));  // its gradient flows on
      }
    }
  }

  bool has_seen(const Tensor& x) const {
    return dependent_.contains(identity(x)) || std::ranges::any_of(nodes_, [&](const Node& node) {
             return std::ranges::contains(outputs_of(node), identity(x), identity);
           });
  }

  void add_gradient(const Tensor& x, Tensor gradient) {
    Tensor& total = gradients_[identity(x)];
    total = total.defined() ? add(total, gradient, {.context = context_}) : std::move(gradient);
  }

  void run() {
    for (size_t i = end_; i-- > 0;) {
      const Node& node = nodes_[i];
      Results upstreams;
      for (const Tensor& output : outputs_of(node)) upstreams.push_back(take_gradient(output));
      if (std::ranges::none_of(upstreams, &Tensor::defined)) continue;
      Tensors gradients = dense_gradients(node, std::move(upstreams));
      for (int k = 0; k < gradients.size(); ++k) {
        if (gradients[k].defined()) add_gradient(node.tensors[k], std::move(gradients[k]));
      }
    }
  }

  std::variant<Tensor, SparseRows> gradient_of(const Tensor& x) const {
    const auto dense = gradients_.find(identity(x));
    const auto parts = sparse_parts_.find(identity(x));
    if (parts == sparse_parts_.end()) {
      return dense != gradients_.end() ? dense->second : constant_like(x, 0, context_);
    }
    SparseRows sparse = sum_of(parts->second, context_);
    if (dense == gradients_.end()) return sparse;
    return scatter(dense->second, sparse.rows, sparse.values,
                   {.reduce = Reduce::sum, .context = context_});
  }

 private:
  /// Undefined if none has reached `x`. Unless the caller wants it, it is released.
  Tensor take_gradient(const Tensor& x) {
    const auto found = gradients_.find(identity(x));
    if (found == gradients_.end()) return {};
    Tensor gradient = found->second;
    if (!wanted_.contains(found->first)) gradients_.erase(found);
    return gradient;
  }

  /// The gradients of the inputs. A sparse one goes to `sparse_parts_` instead.
  Tensors dense_gradients(const Node& node, Results upstreams) {
    const Program program = checked_program(node, dependent_inputs(node));
    if (!node.sparse_grad || !may_be_sparse_.contains(identity(node.tensors[0]))) {
      return evaluate(program, node.tensors, std::move(upstreams), node.plan, context_);
    }
    if (is_recorded_) fail<ValueError>(kName, "a sparse gradient has the first order only");
    auto [rows, others] =
        node.op->sparse_gradient({node, program, node.tensors, upstreams[0], context_});
    sparse_parts_[identity(node.tensors[0])].push_back(std::move(rows));
    return others;
  }

  Wanted dependent_inputs(const Node& node) const {
    return [&](int i) {
      return node.op->gradient != nullptr && node.kinds[i].present &&
             dependent_.contains(identity(node.tensors[i]));
    };
  }

  const std::deque<Node>& nodes_;
  const size_t end_;
  const Context& context_;
  const bool is_recorded_;
  std::unordered_set<uint64_t> wanted_;
  std::unordered_set<uint64_t> dependent_;
  std::unordered_set<uint64_t> may_be_sparse_;
  std::unordered_map<uint64_t, Tensor> gradients_;
  std::unordered_map<uint64_t, std::vector<SparseRows>> sparse_parts_;
};

Tensor checked_upstream(const std::vector<Tensor>& outputs, size_t i, const GradOptions& options) {
  const Tensor& output = outputs[i];
  if (options.upstream.empty()) {
    if (output.numel() != 1) {
      fail<ValueError>(kName, "outputs[{}] has shape {}, so it needs an upstream gradient", i,
                       output.shape());
    }
    return constant_like(output, 1, options.context);
  }
  const Tensor& upstream = options.upstream[i];
  require_type_of(kName, "an upstream gradient", upstream, "its output", output);
  if (upstream.shape() != output.shape()) {
    fail<ValueError>(kName, "upstream[{}] has shape {}, but outputs[{}] has {}", i,
                     upstream.shape(), i, output.shape());
  }
  return upstream;
}

std::vector<std::variant<Tensor, SparseRows>> run_backward(const std::vector<Tensor>& outputs,
                                                           const std::vector<Tensor>& inputs,
                                                           const GradOptions& options,
                                                           bool allows_sparse) {
  Recording* recording = Recording::current();
  if (recording == nullptr) fail<ValueError>(kName, "no Tape lives on this thread");
  for (const Tensor& x : outputs) require_float(kName, "an output", x);
  for (const Tensor& x : inputs) require_float(kName, "an input", x);
  if (!options.upstream.empty() && options.upstream.size() != outputs.size()) {
    fail<ValueError>(kName, "there are {} outputs, but {} upstream gradients", outputs.size(),
                     options.upstream.size());
  }

  const InterceptorScope scope(options.create_graph ? recording : nullptr);
  BackwardPass pass(*recording, inputs, options, allows_sparse);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!pass.has_seen(outputs[i])) {
      fail<ValueError>(kName, "outputs[{}] was not computed while the Tape recorded", i);
    }
    pass.add_gradient(outputs[i], checked_upstream(outputs, i, options));
  }
  pass.run();

  // Rules pass views around, but a caller may write to a gradient, so each gets its own memory.
  std::unordered_set<const Storage*> taken;
  for (const Tensor& x : options.upstream) taken.insert(&TensorAccess::storage(x));
  std::vector<std::variant<Tensor, SparseRows>> gradients;
  for (const Tensor& x : inputs) {
    Tensor* dense = std::get_if<Tensor>(&gradients.emplace_back(pass.gradient_of(x)));
    if (dense == nullptr) continue;
    const bool own = dense->numel() > 1 && dense->is_dense() &&
                     taken.insert(&TensorAccess::storage(*dense)).second;
    if (!own) *dense = cast(*dense, x.dtype(), {.context = options.context});
  }
  return gradients;
}

}  // namespace

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  std::vector<Tensor> gradients;
  for (auto& gradient : run_backward(outputs, inputs, options, false)) {
    gradients.push_back(std::get<Tensor>(std::move(gradient)));
  }
  return gradients;
}

std::vector<std::variant<Tensor, SparseRows>> sparse_grad(const std::vector<Tensor>& outputs,
                                                          const std::vector<Tensor>& inputs,
                                                          const GradOptions& options) {
  return run_backward(outputs, inputs, options, true);
}

}  // namespace oarlock
