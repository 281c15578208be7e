// Dense reductions and scatters. A scatter sorts by destination, so it needs no atomics.
#include <bit>

#include "opencl/primitives.h"

namespace oarlock::opencl {
namespace {

constexpr int64_t kMinChunk = 128;

/// `members` are the reduced axes. `columns` are the others, along which the keys do not vary.
struct Reduction {
  Operands out_and_terms;
  LoopNest<4> members{};
  LoopNest<4> columns{};
  ReduceArgs how{};
};

/// Not `accumulator_type`, which may be a float64 that the device lacks. The kernel's compensation
/// and exponent make up for that.
Program program_for(const Queue& queue, const Operands& out_and_terms) {
  return queue.program_for(promote(out_and_terms[0]->dtype, out_and_terms[1]->dtype));
}

void run(const Queue& queue, Reduction job, const Sorted& sorted) {
  job.columns.sort_by(1);
  Loops members = job.out_and_terms.loops(job.members);
  const Loops columns = job.out_and_terms.loops(job.columns);
  std::ranges::fill(members.offset, 0);
  ReduceArgs& how = job.how;
  how.slots = members.count;
  // Near the square root, which keeps both passes short.
  how.chunk = std::max(kMinChunk, int64_t{1} << std::bit_width<uint64_t>(how.slots) / 2);
  const auto launch = [&](Program program, const char* kernel, int64_t rows, auto... rest) {
    queue.run(program, kernel, rows * columns.count, members, columns, job.out_and_terms[0]->buffer,
              job.out_and_terms[1]->buffer, sorted.keys.get(), sorted.order.get(), how, rest...);
  };
  if (how.kind == OARLOCK_ASSIGN) return launch(Program::move, "assign", how.slots);

  const Program program = program_for(queue, job.out_and_terms);
  Buffer chunks;
  if (const int64_t count = how.slots / how.chunk; count > 1) {
    chunks = queue.device.allocate(count * columns.count * kStateBytes);
    launch(program, "reduce", count, chunks.get(), int64_t{0});
  }
  launch(program, "reduce", sorted.keys != nullptr ? how.slots : 1, chunks.get(), int64_t{1});
}

/// The whole of a scatter's table, without the axes that the positions run along.
OarlockView table_of(const OarlockScatter& args, const OarlockView& view, int64_t axis_stride) {
  OarlockView table = view;
  table.rank = 0;
  const auto add = [&](int64_t extent, int64_t stride) {
    if (extent == 1) return;
    table.shape[table.rank] = extent;
    table.strides[table.rank++] = stride;
  };
  add(args.index.extent, axis_stride);
  for (int i = 0; i < view.rank; ++i) {
    if ((args.position_axes >> i & 1U) == 0) add(view.shape[i], view.strides[i]);
  }
  return table;
}

void write_base(const Queue& queue, const OarlockScatter& args) {
  const OarlockView out = table_of(args, args.out, args.out_axis_stride);
  if (args.base.view.buffer == nullptr) return fill(queue, &out, args.base.fill);
  const OarlockView base = table_of(args, args.base.view, args.base_axis_stride);
  copy(queue, &out, &base);
}

}  // namespace

void reduce(const Queue& queue, OarlockReduce kind, const OarlockView* out, const OarlockView* in) {
  Reduction job{{*out, *in}};
  for (int i = 0; i < in->rank; ++i) {
    Axis<4> axis = job.out_and_terms.axis(in->shape[i], i);
    if (out->shape[i] == 1) axis.stride[0] = 0;
    (out->shape[i] == 1 ? job.members : job.columns).push(axis);
  }
  if (kind < OARLOCK_ARGMAX) job.members.sort_by(1);
  job.how = {.extent = 1, .batch_length = job.members.count(), .kind = kind};
  run(queue, job, {});
}

void scatter(const Queue& queue, const OarlockScatter* args) {
  const OarlockIndex& index = args->index;
  Reduction job{{args->out, args->updates}};
  if (args->reduce != OARLOCK_ASSIGN) program_for(queue, job.out_and_terms);  // may refuse

  // Axes that have both their own rows and their own index come first, as batches.
  const Operands indexed(kAbsent, index.view);
  LoopNest<4> positions;
  int64_t batch_length = 1;
  for (const bool wants_positions : {false, true}) {
    for (int i = 0; i < args->out.rank; ++i) {
      if (((args->position_axes >> i & 1U) != 0) != wants_positions) continue;
      const int64_t extent = args->out.shape[i];
      const bool is_column = !wants_positions && byte_stride(index.view, i) == 0;
      (is_column ? job.columns : job.members).push(job.out_and_terms.axis(extent, i));
      if (!is_column) positions.push(indexed.axis(extent, i));
      if (wants_positions) batch_length *= extent;
    }
  }
  const Sorted sorted = args->groups.offsets.buffer != nullptr && args->reduce != OARLOCK_ASSIGN
                            ? sort_groups(queue, args->groups, batch_length)
                            : sort_index(queue, index, positions, batch_length);
  if (args->in_place == 0) write_base(queue, *args);
  job.how = {.extent = index.extent,
             .row_stride = args->out_axis_stride * size_of(args->out.dtype),
             .batch_length = batch_length,
             .kind = args->reduce,
             .include_self = args->include_self};
  run(queue, job, sorted);
}

}  // namespace oarlock::opencl
