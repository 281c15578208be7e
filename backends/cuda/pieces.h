#pragma once

#include "cuda/loops.h"

// How long groups are cut, with no word from the device on how long they are.
//
// A group of at least two units of slots is cut into pieces of one unit, counted from its own
// start, and the last piece takes the remainder too. Every unit-th slot is a marker. The first unit
// of each piece holds exactly one marker, which does the piece's work and names the place of its
// partial result. Those are joined by the same rule with a larger unit, until one is left.
namespace oarlock::cuda {

struct Cutting {
  /// A unit is `1 << shift` slots.
  int shift;

  OARLOCK_ANYWHERE bool cuts(Span group) const { return pieces(group) >= 2; }
  OARLOCK_ANYWHERE int64_t pieces(Span group) const { return group.length() >> shift; }
  OARLOCK_ANYWHERE int64_t first_marker(Span group) const { return markers_before(group.begin); }
  OARLOCK_ANYWHERE int64_t markers_before(int64_t slot) const {
    return (slot + (int64_t{1} << shift) - 1) >> shift;
  }
  /// 0 if no group of these slots can be cut.
  OARLOCK_ANYWHERE int64_t markers(int64_t slots) const {
    return cuts({0, slots}) ? markers_before(slots) : 0;
  }

  /// The piece of `marker`, which lies in `group`. Empty if it has none.
  OARLOCK_ANYWHERE Span piece(Span group, int64_t marker) const {
    const int64_t number = marker - first_marker(group);
    if (!cuts(group) || number >= pieces(group)) return {};
    const int64_t begin = group.begin + (number << shift);
    return {begin, number == pieces(group) - 1 ? group.end : begin + (int64_t{1} << shift)};
  }

  /// The markers whose results are joined with that of `marker`, on the way to the `next` cutting.
  /// Empty if it has no piece.
  OARLOCK_ANYWHERE Span to_join(Span group, int64_t marker, Cutting next) const {
    const int64_t first = first_marker(group);
    const Span all{first, first + pieces(group)};
    if (!cuts(group) || marker >= all.end) return {};
    if (!next.cuts(group)) return all;
    const int fan_in_shift = next.shift - shift;
    const int64_t last = next.pieces(group) - 1;
    const int64_t number = lesser((marker - first) >> fan_in_shift, last);
    const int64_t begin = first + (number << fan_in_shift);
    return {begin, number == last ? all.end : begin + (int64_t{1} << fan_in_shift)};
  }
};

}  // namespace oarlock::cuda
