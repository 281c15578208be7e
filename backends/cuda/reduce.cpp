#include "cuda/primitives.h"
#include "cuda/reduce_job.h"

namespace oarlock::cuda {

void reduce(const Queue& queue, OarlockReduce kind, const OarlockView* out, const OarlockView* in) {
  if (out->dtype == OARLOCK_BOOL && in->dtype != OARLOCK_BOOL) {
    const Scratch memory(queue, count_of(*in), 1);
    const OarlockView truths = dense_like(*in, memory.get(), OARLOCK_BOOL);
    cast(queue, truths, *in);
    return reduce(queue, kind, out, &truths);
  }
  ReduceJob job{{.kind = kind, .out = *out, .source = *in}};
  for (int i = 0; i < in->rank; ++i) {
    if (out->shape[i] == 1) {
      job.member_axes.push({in->shape[i], {byte_stride(*in, i)}});
    } else {
      job.batch_axes.push({in->shape[i], {byte_stride(*out, i), 0, byte_stride(*in, i)}});
    }
  }
  if (kind < OARLOCK_ARGMAX) job.member_axes.sort_by(0);
  job.member_axes.merge();
  job.slots = job.member_axes.count();
  job.choose_columns();
  job.columns.extent > 1 ? reduce_columns(queue, job) : reduce_rows(queue, job);
}

}  // namespace oarlock::cuda
