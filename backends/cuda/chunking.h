#pragma once

#include "cuda/loops.h"

// Splits long groups into chunks, without the host knowing any group's length.
//
// A group of at least two chunk lengths is split, counting from its own start, and its last chunk
// takes the remainder too. Slot `id << shift` belongs to chunk id `id`. A chunk takes the first id
// that falls in it, so ids are unique without a prefix sum, and some go unused. With chunks of 4,
// the group [6, 17) has the chunks [6, 10) and [10, 17), with ids 2 and 3; id 4 is unused.
//
// Partial results are stored by id. They are combined by the same rule with a longer chunk, level
// by level, until one is left.
namespace oarlock::cuda {

struct Chunking {
  /// The chunk length is `1 << shift` slots.
  int shift;

  OARLOCK_HOST_DEVICE bool splits(Span group) const { return chunk_count(group) >= 2; }
  OARLOCK_HOST_DEVICE int64_t chunk_count(Span group) const { return group.length() >> shift; }
  OARLOCK_HOST_DEVICE int64_t first_id(Span group) const { return ids_before(group.begin); }
  OARLOCK_HOST_DEVICE int64_t ids_before(int64_t slot) const {
    return (slot + (int64_t{1} << shift) - 1) >> shift;
  }
  /// 0 if there are too few slots for any group to be split.
  OARLOCK_HOST_DEVICE int64_t id_count(int64_t slots) const {
    return splits({0, slots}) ? ids_before(slots) : 0;
  }

  /// The slots of the chunk with this id, which falls in `group`. Empty if the id is unused.
  OARLOCK_HOST_DEVICE Span chunk(Span group, int64_t chunk_id) const {
    const int64_t number = chunk_id - first_id(group);
    if (!splits(group) || number >= chunk_count(group)) return {};
    const int64_t begin = group.begin + (number << shift);
    return {begin, number == chunk_count(group) - 1 ? group.end : begin + (int64_t{1} << shift)};
  }

  /// The ids whose partial results are combined with that of `chunk_id` into one of the `next`
  /// level. Empty if the id is unused.
  OARLOCK_HOST_DEVICE Span combined_with(Span group, int64_t chunk_id, Chunking next) const {
    const int64_t first = first_id(group);
    const Span all{first, first + chunk_count(group)};
    if (!splits(group) || chunk_id >= all.end) return {};
    if (!next.splits(group)) return all;
    const int fan_in_shift = next.shift - shift;
    const int64_t last = next.chunk_count(group) - 1;
    const int64_t number = min64((chunk_id - first) >> fan_in_shift, last);
    const int64_t begin = first + (number << fan_in_shift);
    return {begin, number == last ? all.end : begin + (int64_t{1} << fan_in_shift)};
  }
};

}  // namespace oarlock::cuda
