// A scatter sorts its updates by destination and reduces each group, so it needs no float atomics.
#include "cuda/grouping.h"
#include "cuda/primitives.h"
#include "cuda/reduce_job.h"

namespace oarlock::cuda {
namespace {

/// Distributes the axes of the call over the job, and returns the index's keys. An axis along which
/// both the table and the index vary is a batch axis of the keys: it comes first among both members
/// and output rows.
Keys lay_out(ReduceJob& job, const OarlockScatter& args) {
  const OarlockView& base = args.base.view;
  LoopNest<1> entries;
  int64_t batch_length = 1;
  for (const bool wants_positions : {false, true}) {
    for (int i = 0; i < args.out.rank; ++i) {
      if (((args.position_axes >> i & 1U) != 0) != wants_positions) continue;
      const int64_t extent = args.out.shape[i];
      const Axis<4> axis{
          extent, {byte_stride(args.out, i), byte_stride(base, i), byte_stride(args.updates, i)}};
      if (!wants_positions && byte_stride(args.index.view, i) == 0) {
        job.batch_axes.push(axis);
        continue;
      }
      entries.push({extent, {byte_stride(args.index.view, i)}});
      job.member_axes.push({extent, {axis.stride[kSource]}});
      if (wants_positions) {
        batch_length *= extent;
      } else {
        job.out_row_axes.push({extent, {axis.stride[kOut], axis.stride[kBase]}});
      }
    }
  }
  const int64_t base_stride = base.buffer != nullptr ? args.base_axis_stride : 0;
  job.out_row_axes.push(
      {args.index.extent, {args.out_axis_stride * job.out.size, base_stride * job.out.size}});
  entries.merge();
  job.member_axes.merge();
  job.out_row_axes.merge();
  return {args.index, entries, batch_length};
}

/// Copies the base to the whole output, so that the job need visit only the rows that are updated.
void make_in_place(const Queue& queue, ReduceJob& job) {
  LoopNest<2> table = job.out_row_axes;
  for (const Axis<4>& axis : job.batch_axes) {
    table.push({axis.extent, {axis.stride[kOut], axis.stride[kBase]}});
  }
  move(queue, table, job.out, job.base, job.fill);
  job.in_place = true;
}

}  // namespace

void scatter(const Queue& queue, const OarlockScatter* args) {
  const bool assigns = args->reduce == OARLOCK_ASSIGN;
  if (assigns && args->updates.dtype != args->out.dtype) throw Failure{OARLOCK_UNSUPPORTED};
  require_in_range(queue, args->index);
  ReduceJob job{{.kind = args->reduce,
                 .include_self = args->include_self != 0,
                 .in_place = args->in_place != 0,
                 .out = args->out,
                 .base = args->base.view,
                 .fill = args->base.fill,
                 .source = args->updates}};
  const Keys keys = lay_out(job, *args);
  const bool has_index = args->index.view.buffer != nullptr;
  const bool uses_groups = args->groups.offsets.buffer != nullptr && !assigns &&
                           !(job.in_place && has_index && keys.are_sparse());
  if (!uses_groups && keys.are_sparse() && !job.in_place) make_in_place(queue, job);
  job.choose_columns();
  job.slots = keys.count;
  job.groups = keys.destinations;

  if (uses_groups) {
    job.offsets = args->groups.offsets;
    job.members = args->groups.order;
    return reduce_columns(queue, job);
  }
  if (assigns && !keys.are_sparse()) {
    const IndexBuffer last = last_entries(queue, keys);
    job.members = last.operand;
    return assign_last(queue, job);
  }
  const Grouped grouped(queue, keys);
  job.groups = grouped.groups;
  job.offsets = grouped.offsets;
  job.members = grouped.order;
  job.out_rows = grouped.group_keys;
  assigns ? assign_last(queue, job) : reduce_columns(queue, job);
}

}  // namespace oarlock::cuda
