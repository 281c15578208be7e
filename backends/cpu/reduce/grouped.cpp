#include "cpu/reduce/grouped.h"

#include "cpu/reduce/reducer.h"

namespace oarlock::cpu {

bool ReduceJob::is_evenly_spaced() const {
  if (members || member_axes.rank() > 1) return false;
  const Axis<1> axis = member_axes.inner();
  return offsets || groups == 1 || source.row_stride == axis.extent * axis.stride[0];
}

void ReduceJob::locate(int64_t first, int64_t count, int64_t* byte_offsets) const {
  const int64_t inner = member_axes.inner().extent;
  const int64_t stride = member_axes.inner().stride[0];
  if (is_evenly_spaced() || (members && member_axes.rank() <= 1)) {
    return simd::row_offsets(byte_offsets, members, first, count, stride);
  }
  if (members) {
    for (int64_t i = 0; i < count; ++i) byte_offsets[i] = member_axes.at(members[first + i])[0];
    return;
  }
  const int64_t group_size = member_axes.count();
  int64_t group = offsets ? 0 : first / group_size;
  int64_t member = first - group * group_size;
  for (int64_t i = 0; i < count;) {
    const int64_t origin = group * source.row_stride + member_axes.at(member)[0];
    const int64_t run = std::min(count - i, inner - (member < inner ? member : member % inner));
    for (int64_t j = 0; j < run; ++j) byte_offsets[i + j] = origin + j * stride;
    i += run;
    member += run;
    if (member == group_size) member = 0, ++group;
  }
}

Rows ReduceJob::rows_of(Rows part, int64_t first, int64_t count, bool is_one_group,
                        int64_t* byte_offsets) const {
  part.row_stride = member_axes.inner().stride[0];
  if (is_evenly_spaced()) return part.from(first, 0);
  locate(first, count, byte_offsets);
  const bool is_even = is_one_group && !members && member_axes.rank() == 1;
  return is_even ? part.moved(byte_offsets[0]) : part.indexed(byte_offsets);
}

// A group of more than `length` slots holds a multiple of `length`, so only those are probed.
int64_t find_pieces(const ReduceJob& job, int64_t length, Piece* pieces) {
  const int64_t slots = job.first_slot(job.groups);
  int64_t count = 0;
  for (int64_t probe = 0; probe < slots; probe += length) {
    const int64_t group =
        first_where(job.groups, [&](int64_t g) { return job.first_slot(g + 1) > probe; });
    const int64_t end = job.first_slot(group + 1);
    if (end - job.first_slot(group) <= length) continue;
    for (int64_t begin = job.first_slot(group); begin < end; begin += length) {
      pieces[count++] = {group, begin, std::min(end, begin + length)};
    }
    probe = (end - 1) / length * length;
  }
  return count;
}

void reduce_groups(const OarlockCall& call, const ReduceJob& job) {
  schedule_reduction<Reducer>(call, job, panel_width(job));
}

}  // namespace oarlock::cpu
