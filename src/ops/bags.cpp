// A batch of bags is a graph from the table's rows to the bags.
#include "dispatch/checks.h"
#include "gradient/sparse.h"
#include "ops/aggregate.h"
#include "plans/grouping.h"

namespace oarlock {
namespace {

using namespace ops;

/// The dense rule ends with a sum over the reversed graph. Here that graph leads only to the rows
/// that occur.
SparseGradients sparse_bag_gradient(const SparseRequest& request) {
  const auto& [call, program, saved, upstream, context] = request;
  const Launch launch(call.op->name, upstream.device(), context);
  const Graph& graph = *call.plan.graph;
  const auto& [rows, groups] = PlanAccess::sources(graph).distinct(launch);
  Plan plan = call.plan;
  plan.reversed = PlanAccess::between(PlanAccess::shared(graph.dst()), groups);
  const InterceptorScope unrecorded(nullptr);
  Tensors all = evaluate(program, saved, {upstream}, plan, context);
  SparseRows table{launch.copied(rows, DType::int64), std::exchange(all[0], {}), graph.num_src()};
  return {std::move(table), std::move(all)};
}

const Operator& kEmbeddingBag = [] -> const Operator& {
  Operator record = aggregate_record(
      "embedding_bag", "table",
      function<embedding_bag>(
          {{"table", Takes::data},
           {"ids", Takes::index},
           {"offsets", Takes::offsets},
           reduce_option<BagOptions>(kEdgeReduces),
           option<&BagOptions::weight>("weight", Takes::weight, kOptional),
           option<&BagOptions::padding_index>("padding_index", Takes::integer, kOptional),
           option<&BagOptions::sparse_grad>("sparse_grad", Takes::sparse_grad),
           out_of_range_option<BagOptions>()}));
  record.sparse_gradient = sparse_bag_gradient;
  return define(std::move(record));
}();

struct Bags {
  Bags(const Tensor& table, IndexArg ids, IndexArg offsets, const BagOptions& options)
      : how(checked_edge_attributes(kEmbeddingBag, table, options.reduce, options.weight)),
        graph(graph_of_bags(ids, offsets, table.shape()[0], options.padding_index,
                            {options.out_of_range, options.context})),
        call{kEmbeddingBag,      {&table, if_defined(options.weight)}, how, nullptr, &graph,
             options.sparse_grad} {}

  const EdgeAttributes how;
  const Graph graph;
  const Call call;
};

}  // namespace

Tensor embedding_bag(const Tensor& table, IndexArg ids, IndexArg offsets,
                     const BagOptions& options) {
  const Device device = ids.tensor() != nullptr ? ids.tensor()->device() : ids.groups()->device();
  const Launch launch(kEmbeddingBag.name, device, options.context);
  QueuedChecks checks(launch, options.out.defined());
  Tensor result = invoke(Bags(table, ids, offsets, options).call, options.context, options.out);
  checks.wait();
  return result;
}

SparseRows embedding_bag_grad(const Tensor& upstream, const Tensor& table, IndexArg ids,
                              IndexArg offsets, const BagOptions& options) {
  constexpr const char* kName = "embedding_bag_grad";
  require_float(kName, "table", table);
  require_type_of(kName, "upstream", upstream, "table", table);
  if (options.out.defined()) fail<ValueError>(kName, "it takes no out");
  const Bags bags(table, ids, offsets, options);
  if (common_device(bags.call) != upstream.device()) {
    fail<ValueError>(kName, "upstream is on {}, but table is on {}", upstream.device().name(),
                     table.device().name());
  }
  const Dims shape = kEmbeddingBag.infer(bags.call)[0].shape;
  if (upstream.shape() != shape) {
    fail<ValueError>(kName, "upstream has shape {}, but the bags have {}", upstream.shape(), shape);
  }
  SavedCall saved(bags.call, {upstream});
  const Program program = saved.program([](int input) { return input == 0; });
  if (const int output = saved.slots().output(0); program.reads(output)) {
    saved.tensors[output] = execute(bags.call, options.context);
  }
  return sparse_bag_gradient({saved, program, saved.tensors, upstream, options.context}).table;
}

}  // namespace oarlock
