// Shares a fold among threads. Each group has one owner, except that very long ones are cut into
// pieces whose length depends on the shapes alone, so the bits never depend on the thread count.
#include "cpu/fold.h"

#include "cpu/folder.h"
#include "cpu/threads.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kMostPieces = 64;
constexpr int64_t kLeastPieceElements = int64_t{64} << 10;
constexpr int64_t kChunkBytes = int64_t{128} << 10;

struct Piece {
  int64_t group;
  int64_t begin;
  int64_t end;
};

/// Cuts the groups that are longer than `length`. Each holds a multiple of `length` among its
/// slots.
int64_t find_pieces(const FoldJob& job, int64_t length, Piece* pieces) {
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

}  // namespace

void fold_groups(const OarlockCall& call, const FoldJob& job) {
  const int64_t panel = panel_width(job);
  const int64_t panels = ceil_div(job.width, panel);
  const int64_t units = job.lanes.count() * panels;
  const int64_t slots = job.first_slot(job.groups);
  const auto select = [&](Folder& folder, int64_t unit) {
    const int64_t column = unit % panels * panel;
    folder.select(unit / panels, column, std::min(panel, job.width - column));
  };

  int64_t piece_length = INT64_MAX;
  Piece pieces[2 * kMostPieces];
  int64_t piece_count = 0;
  if (units < kMostPieces && slots * panel > kLeastPieceElements) {
    const int64_t length =
        std::max(kLeastPieceElements / panel, ceil_div(slots * units, kMostPieces));
    const int64_t unit = job.width == 1 ? simd::kMaxSpan : simd::kMaxRun;
    piece_length = ceil_div(length, unit) * unit;
    piece_count = find_pieces(job, piece_length, pieces);
  }
  const int64_t state_bytes = ceil_div(16 * panel, 64) * 64;
  const ScratchBytes piece_states(units * piece_count * state_bytes);
  const auto state_of = [&](int64_t unit, int64_t piece) {
    return piece_states.get() + (unit * piece_count + piece) * state_bytes;
  };

  // Tasks are balanced by slots plus groups, so skewed and empty groups cost what they should.
  const int64_t step_bytes = panel * size_of(job.source.dtype) + (job.members ? 16 : 0);
  const int64_t steps = slots + job.groups;
  const int64_t chunks = std::clamp<int64_t>(steps * step_bytes / kChunkBytes, 1, job.groups);
  const auto chunk_start = [&](int64_t chunk) {
    if (chunk == 0 || chunk == chunks) return chunk == 0 ? 0 : job.groups;
    const int64_t step = ceil_div(steps, chunks) * chunk;
    return first_where(job.groups, [&](int64_t g) { return job.first_slot(g) + g >= step; });
  };

  parallel_for(call, units * piece_count, kChunkBytes, [&](int64_t begin, int64_t end) {
    Folder folder(job, panel);
    for (int64_t task = begin; task < end; ++task) {
      const Piece& piece = pieces[task / units];
      select(folder, task % units);
      folder.fold_range(piece.group, piece.begin, piece.end,
                        folder.empty_state(state_of(task % units, task / units)));
    }
  });
  const bool all_cut = piece_count > 0 && !job.offsets;
  parallel_for(call, all_cut ? 0 : units * chunks, steps * step_bytes / chunks + 256,
               [&](int64_t task, int64_t end) {
                 Folder folder(job, panel);
                 while (task < end) {
                   const int64_t unit = task / chunks;
                   const int64_t stop = std::min(end, (unit + 1) * chunks);
                   select(folder, unit);
                   folder.fold_groups(chunk_start(task - unit * chunks),
                                      chunk_start(stop - unit * chunks), piece_length);
                   task = stop;
                 }
               });
  if (piece_count == 0) return;
  parallel_each(call, units, piece_count * state_bytes, [&](int64_t unit) {
    Folder folder(job, panel);
    select(folder, unit);
    for (int64_t p = 0; p < piece_count;) {
      const Piece& head = pieces[p];
      const States total = folder.state_at(state_of(unit, p));
      for (++p; p < piece_count && pieces[p].group == head.group; ++p) {
        join(job.reduction, total, folder.state_at(state_of(unit, p)), 1, 0);
      }
      const int64_t bounds[] = {head.begin, pieces[p - 1].end};
      folder.write(head.group, total, bounds);
    }
  });
}

}  // namespace oarlock::cpu
