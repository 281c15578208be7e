// A batch of bags is a graph from the table's rows to the bags.
#include "ops/aggregate.h"
#include "ops/checks.h"
#include "ops/grouping.h"
#include "ops/sparse.h"

namespace oarlock {
namespace {

using namespace ops;

struct Bags {
  Bags(const Tensor& table, IndexArg ids, IndexArg offsets, const BagOptions& options)
      : how(checked_aggregating(kEmbeddingBag, table, options.reduce, options.weight)),
        graph(graph_of_bags(ids, offsets, table.shape()[0], options.padding_index,
                            {options.out_of_range, options.context})),
        call{kEmbeddingBag,      {&table, if_defined(options.weight)}, how, nullptr, &graph,
             options.sparse_grad} {}

  const Aggregating how;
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
  const Dims shape = kEmbeddingBag.infer(bags.call).shape;
  if (upstream.shape() != shape) {
    fail<ValueError>(kName, "upstream has shape {}, but the bags have {}", upstream.shape(), shape);
  }
  SavedCall saved(bags.call, upstream);
  const Program program = saved.program(1);
  if (program.reads(kOutput)) saved.tensors[kOutput] = execute(bags.call, options.context);
  return sparse_gradients(saved, program, saved.tensors, upstream, options.context).table;
}

}  // namespace oarlock
