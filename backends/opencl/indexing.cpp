#include "opencl/primitives.h"

namespace oarlock::opencl {
namespace {

/// The flag that a kernel sets on a bad index. An index that skips has none, and needs no wait.
class BadIndexFlag {
 public:
  BadIndexFlag(const Queue& queue, const OarlockIndex& index) : queue_(queue) {
    const cl_int lowered = 0;
    if (index.skip == 0) flag_ = queue.device.allocate(sizeof lowered, &lowered);
  }

  cl_mem memory() const { return flag_.get(); }

  void wait() const {
    cl_int raised = 0;
    if (flag_ != nullptr) queue_.read(&raised, flag_.get(), 0, sizeof raised);
    if (raised != 0) throw Failure{OARLOCK_BAD_INDEX};
  }

 private:
  const Queue& queue_;
  Buffer flag_;
};

Buffer allocate_longs(const Queue& queue, int64_t count) {
  return queue.device.allocate(count * sizeof(int64_t));
}

OarlockView view_of_longs(const Buffer& buffer, int64_t count) {
  return {buffer.get(), 0, OARLOCK_INT64, 1, {count}, {1}};
}

void make_keys(const Queue& queue, const Loops& loops, const OarlockView& out,
               const OarlockIndex& index, const KeyArgs& how) {
  const BadIndexFlag flag(queue, index);
  queue.run(Program::move, "resolve", loops.count, loops, out.buffer, index.view.buffer, how,
            flag.memory());
  flag.wait();
}

void search(const Queue& queue, const OarlockView& out, const OarlockView& sorted, int64_t bias,
            int64_t none) {
  const Loops loops = Operands(out, sorted).loops();
  queue.run(Program::move, "search", loops.count, loops, out.buffer, sorted.buffer, sorted.shape[0],
            bias, none);
}

}  // namespace

void resolve(const Queue& queue, const OarlockResolve* args) {
  const OarlockView& index = args->index.view;
  KeyArgs how{.components = args->components,
              .component_stride = args->component_stride * size_of(index.dtype),
              .origin = args->origin,
              .batch_length = 1,
              .wrap = args->index.wrap};
  std::copy_n(args->extents, args->components, how.extent);
  std::copy_n(args->multipliers, args->components, how.multiplier);
  const Operands operands(args->out, index);
  LoopNest<4> nest;
  for (int i = 0; i < index.rank; ++i) nest.push(operands.axis(index.shape[i], i));
  make_keys(queue, operands.loops(nest), args->out, args->index, how);
}

void gather(const Queue& queue, const OarlockGather* args) {
  const OarlockIndex& index = args->index;
  const Loops loops = Operands(args->out, args->table, index.view).loops();
  const BadIndexFlag flag(queue, index);
  queue.run(Program::move, "gather", loops.count, loops, args->out.buffer, args->table.buffer,
            index.view.buffer, index.extent, args->axis_stride * size_of(args->table.dtype),
            int64_t{index.wrap}, flag.memory());
  flag.wait();
}

Sorted sort_index(const Queue& queue, const OarlockIndex& index, const LoopNest<4>& positions,
                  int64_t batch_length) {
  const int64_t count = positions.count();
  Sorted sorted{allocate_longs(queue, count), allocate_longs(queue, count)};
  const OarlockView keys = view_of_longs(sorted.keys, count);
  LoopNest<4> nest;
  int64_t key_stride = count * size_of(keys.dtype);
  for (const Axis<4>& axis : positions) {
    key_stride /= axis.extent;
    nest.push({axis.extent, {key_stride, axis.stride[1]}});
  }
  make_keys(queue, Operands(keys, index.view).loops(nest), keys, index,
            {.extent = {index.extent},
             .multiplier = {1},
             .components = 1,
             .batch_length = batch_length,
             .batch_step = index.extent,
             .wrap = index.wrap});

  Sorted next{allocate_longs(queue, count), allocate_longs(queue, count)};
  for (int64_t width = 0; width < count; width = std::max<int64_t>(2 * width, kSortRun)) {
    queue.run(Program::move, "sort_pass", ceil_div(count, kSortRun), count, width,
              sorted.keys.get(), sorted.order.get(), next.keys.get(), next.order.get());
    std::swap(sorted, next);
  }
  return sorted;
}

Sorted sort_groups(const Queue& queue, const OarlockGroups& groups, int64_t count) {
  Sorted sorted{allocate_longs(queue, count), nullptr};
  const OarlockView keys = view_of_longs(sorted.keys, count);
  expand_offsets(queue, &keys, &groups.offsets);
  if (groups.order.buffer != nullptr) {
    sorted.order = allocate_longs(queue, count);
    const OarlockView order = view_of_longs(sorted.order, count);
    copy(queue, &order, &groups.order);
  }
  return sorted;
}

void group_by(const Queue& queue, const OarlockGroups* out, int32_t*, const OarlockIndex* ids) {
  const int64_t count = ids->view.shape[0];
  OarlockIndex checked = *ids;
  checked.skip = 1;
  LoopNest<4> positions;
  positions.push(Operands(kAbsent, ids->view).axis(count, 0));
  const Sorted sorted = sort_index(queue, checked, positions, count);
  const OarlockView order = view_of_longs(sorted.order, count);
  copy(queue, &out->order, &order);
  search(queue, out->offsets, view_of_longs(sorted.keys, count), 0, -1);
}

void expand_offsets(const Queue& queue, const OarlockView* ids, const OarlockView* offsets) {
  search(queue, *ids, *offsets, -1, offsets->shape[0] - 1);
}

}  // namespace oarlock::opencl
