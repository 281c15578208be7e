#pragma once

#include <span>

#include "cpu/reduce/grouped.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"

namespace oarlock::cpu {

/// The slots in [begin, end) of a group that is too long to leave to one thread.
struct Piece {
  int64_t group;
  int64_t begin;
  int64_t end;
};

/// Cuts the groups of more than `length` slots into pieces of that length, and returns how many.
int64_t find_pieces(const ReduceJob& job, int64_t length, Piece* pieces);

/// Shares a job among threads, in panels of at most `panel` columns. One thread reduces each group,
/// except that very long ones are cut into pieces, which are joined in order. The length of a piece
/// depends on the shapes alone, so the bits never depend on the thread count.
///
/// Each task makes a `Worker(job, panel, args...)`, which has the public members of `Reducer`.
template <class Worker, class... Args>
void schedule_reduction(const OarlockCall& call, const ReduceJob& job, int64_t panel,
                        const Args&... args) {
  constexpr int64_t kMaxPieces = 64;
  constexpr int64_t kMinPieceElements = int64_t{64} << 10;
  constexpr int64_t kChunkBytes = int64_t{128} << 10;
  const int64_t panels = ceil_div(job.width, panel);
  // A unit is one panel of one slice.
  const int64_t units = job.slices.count() * panels;
  const int64_t slots = job.first_slot(job.groups);
  const auto select = [&](Worker& worker, int64_t unit) {
    const int64_t column = unit % panels * panel;
    worker.select(unit / panels, column, std::min(panel, job.width - column));
  };

  int64_t piece_length = INT64_MAX;
  Piece pieces[2 * kMaxPieces];
  int64_t piece_count = 0;
  if (units < kMaxPieces && slots * panel > kMinPieceElements) {
    const int64_t length = std::max(kMinPieceElements / panel, ceil_div(slots * units, kMaxPieces));
    const int64_t unit = job.width == 1 ? simd::kMaxSpan : simd::kMaxRun;
    piece_length = ceil_div(length, unit) * unit;
    piece_count = find_pieces(job, piece_length, pieces);
  }
  const int64_t state_bytes = ceil_div(Worker::kStateBytes * panel, 64) * 64;
  const ScratchBytes piece_states(units * piece_count * state_bytes);
  const auto state_of = [&](int64_t unit, int64_t piece) {
    return piece_states.get() + (unit * piece_count + piece) * state_bytes;
  };

  // Tasks are balanced by slots plus groups, which is fair to both long and empty groups.
  const int64_t step_bytes = panel * size_of(job.source.dtype) + (job.members ? 16 : 0);
  const int64_t steps = slots + job.groups;
  const int64_t chunks = std::clamp<int64_t>(steps * step_bytes / kChunkBytes, 1, job.groups);
  const auto chunk_start = [&](int64_t chunk) {
    if (chunk == 0 || chunk == chunks) return chunk == 0 ? 0 : job.groups;
    const int64_t step = ceil_div(steps, chunks) * chunk;
    return first_where(job.groups, [&](int64_t g) { return job.first_slot(g) + g >= step; });
  };

  parallel_for(call, units * piece_count, kChunkBytes, [&](int64_t begin, int64_t end) {
    Worker worker(job, panel, args...);
    for (int64_t task = begin; task < end; ++task) {
      select(worker, task % units);
      worker.reduce_piece(pieces[task / units], state_of(task % units, task / units));
    }
  });
  const bool all_cut = piece_count > 0 && !job.offsets;
  parallel_for(call, all_cut ? 0 : units * chunks, steps * step_bytes / chunks + 256,
               [&](int64_t task, int64_t end) {
                 Worker worker(job, panel, args...);
                 while (task < end) {
                   const int64_t unit = task / chunks;
                   const int64_t stop = std::min(end, (unit + 1) * chunks);
                   select(worker, unit);
                   worker.reduce_groups(chunk_start(task - unit * chunks),
                                        chunk_start(stop - unit * chunks), piece_length);
                   task = stop;
                 }
               });
  if (piece_count == 0) return;
  parallel_each(call, units, piece_count * state_bytes, [&](int64_t unit) {
    Worker worker(job, panel, args...);
    select(worker, unit);
    for (int64_t first = 0, end = 0; first < piece_count; first = end) {
      while (end < piece_count && pieces[end].group == pieces[first].group) ++end;
      worker.join_pieces({pieces + first, pieces + end}, state_of(unit, first), state_bytes);
    }
  });
}

}  // namespace oarlock::cpu
