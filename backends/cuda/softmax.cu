// Softmax within groups, and its gradient: a reduction for each group, then an elementwise pass.
#include <optional>

#include "cuda/elements.h"
#include "cuda/grouping.h"
#include "cuda/primitives.h"
#include "cuda/reduce_job.h"

namespace oarlock::cuda {
namespace {

enum NormalizeOperand { kResult, kValues, kUpstream, kTable, kIds };

template <class T, int V>
struct Normalize {
  int64_t count;
  Loops<5> loops;
  Operand operands[5];
  /// The sums of exponentials. Only for the forward pass, where the table has the maxima.
  Operand totals;
  int64_t row_stride;
  /// For sparse keys: the sorted ids. The table row of an id is its last slot here.
  Operand sorted_ids;
  int64_t rows;
  bool skips_as_nan;

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    Offsets<5> at = loops.at(thread);
    const int64_t id = index_at(operands[kIds], at.of[kIds]);
    T results[V];
#pragma unroll
    for (T& result : results) result = skips_as_nan ? NAN : 0;
    if (id >= 0) {
      const int64_t row =
          sorted_ids.data != nullptr
              ? first_where(rows, [&](int64_t r) { return entry(sorted_ids, r) > id; }) - 1
              : id;
      at.of[kTable] += row * row_stride;
      compute(results, at);
    }
    store(operands[kResult], at.of[kResult], results);
  }

  OARLOCK_DEVICE void compute(T (&results)[V], const Offsets<5>& at) const {
    const auto read = [&](T(&values)[1][V], const Operand& x, int k) {
      const int64_t from[] = {at.of[k]};
      load(values, x, from);
    };
    const bool is_forward = totals.data != nullptr;
    T values[1][V];
    T table[1][V];
    T other[1][V];
    read(values, operands[kValues], kValues);
    read(table, operands[kTable], kTable);
    is_forward ? read(other, totals, kTable) : read(other, operands[kUpstream], kUpstream);
#pragma unroll
    for (int v = 0; v < V; ++v) {
      const T maximum = table[0][v];
      results[v] = !is_forward            ? (other[0][v] - table[0][v]) * values[0][v]
                   : maximum == -INFINITY ? 0
                   : maximum == INFINITY  ? NAN
                                          : std::exp(values[0][v] - maximum) / other[0][v];
    }
  }
};

}  // namespace

void segment_softmax(const Queue& queue, const OarlockSoftmax* args) {
  const OarlockView& values = args->values;
  const OarlockView& upstream = args->upstream;
  const bool is_forward = upstream.buffer == nullptr;
  const OarlockDType inputs = is_forward ? values.dtype : promote(values.dtype, upstream.dtype);
  const OarlockDType dtype = accumulator_type(OARLOCK_SUM, inputs, args->out.dtype);
  ReduceJob job{{.kind = is_forward ? OARLOCK_LOGSUMEXP : OARLOCK_SUM,
                 .in_place = true,
                 .source = values,
                 .groups = args->ids.extent,
                 .slots = values.shape[1],
                 .offsets = args->groups.offsets,
                 .members = args->groups.order}};
  std::optional<Grouped> grouped;
  if (job.offsets.data == nullptr) {
    job.groups = grouped.emplace(queue, Keys(args->ids)).groups;
    job.offsets = grouped->offsets;
    job.members = grouped->order;
  }

  OarlockView table = values;
  table.shape[1] = job.groups;
  const Scratch first(queue, count_of(table), size_of(dtype));
  const Scratch second(queue, is_forward ? count_of(table) : 0, size_of(dtype));
  table = dense_like(table, first.get(), dtype);
  job.out = table;
  job.totals = {second.get(), dtype};
  job.edges = {
      .weights = upstream, .weight_stride = byte_stride(upstream, 1), .order = job.members};
  const OarlockView absent{};
  const std::array<const OarlockView*, 4> views = {&table, &absent, &values, &upstream};
  job.batch_axes.push(LoopNest<4>::axis_of(views, values.shape[0], 0));
  job.columns = LoopNest<4>::axis_of(views, values.shape[2], 2);
  job.member_axes.push({job.slots, {byte_stride(values, 1)}});
  const int64_t row_stride = byte_stride(table, 1);
  job.out_row_axes.push({job.groups, {row_stride, 0}});
  reduce_columns(queue, job);

  table.strides[1] = 0;
  OarlockView ids = args->ids.view;
  ids.strides[1] = ids.strides[0];
  ids.strides[0] = ids.strides[2] = 0;
  LoopNest<5> nest({&args->out, &values, &upstream, &table, &ids});
  const Axis<5> inner = nest.take_inner();
  const Operand operands[] = {args->out, values, upstream, table, ids};
  with_float_type(dtype, [&](auto number) {
    using T = decltype(number);
    const auto fits = [&](int width) {
      bool all_fit = inner.extent % width == 0 && inner.stride[kIds] == 0;
      for (int k = kResult; k < kIds; ++k) {
        const uint64_t bits =
            address_bits(operands[k].data, nest, k) | (k == kTable ? row_stride : 0);
        all_fit &=
            operands[k].data == nullptr || has_packs<T>(operands[k], inner.stride[k], bits, width);
      }
      return all_fit;
    };
    with_width<std::is_same_v<T, float> ? 4 : 0>(fits, [&](auto width) {
      nest.push(in_steps_of(width, inner));
      Normalize<T, decltype(width)::value> kernel{
          nest.count(), Loops(nest),
          {},           job.totals,
          row_stride,   grouped ? grouped->group_keys : Operand(),
          job.groups,   args->ids.skip == OARLOCK_SKIP_AS_NAN};
      std::copy_n(operands, 5, kernel.operands);
      launch(queue, kernel);
    });
  });
}

}  // namespace oarlock::cuda
