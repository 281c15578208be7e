// The CUDA back end's index arithmetic, at sizes that no test could allocate.

#include "cuda/pieces.h"
#include "draw.h"
#include "support.h"

namespace oarlock::test {
namespace {

/// As likely to have any number of bits up to `bits`.
int64_t any_magnitude(Random& random, int bits) {
  return static_cast<int64_t>(random.bits() >> (64 - bits + random.bits() % bits));
}

template <class Int>
int wrong_quotients(int bits) {
  Random random(1);
  constexpr Int kMost = std::numeric_limits<Int>::max();
  int wrong = 0;
  for (int i = 0; i < 100'000; ++i) {
    const auto value = static_cast<Int>(std::max<int64_t>(any_magnitude(random, bits), 1));
    const cuda::Divisor divisor(value);
    const Int multiple = kMost - kMost % value;
    for (const Int number :
         {Int{0}, kMost, multiple, multiple - 1, static_cast<Int>(any_magnitude(random, bits))}) {
      const auto [whole, rest] = divisor.split(number);
      wrong += static_cast<int>(whole != number / value || rest != number % value);
    }
  }
  return wrong;
}

TEST(CudaArithmetic, ADivisorIsExact) {
  expect_true(wrong_quotients<int32_t>(31) == 0, "in 32 bits");
  expect_true(wrong_quotients<int64_t>(62) == 0, "in 64 bits");
}

TEST(CudaArithmetic, LoopsAgreeWithTheirNestOnEitherSideOf2To31) {
  Random random(2);
  int wrong = 0;
  int short_ones = 0;
  for (int i = 0; i < 20'000; ++i) {
    backends::LoopNest<2> nest;
    for (int axis = 0; axis < i % 5; ++axis) {
      nest.push(
          {any_magnitude(random, 14) + 1, {any_magnitude(random, 30), -any_magnitude(random, 30)}});
    }
    const int64_t steps[] = {nest.count() - 1, static_cast<int64_t>(random.bits() % nest.count())};
    cuda::Offsets<2> at[2];
    cuda::Loops(nest).locate(steps, at);
    for (int u = 0; u < 2; ++u)
      wrong += static_cast<int>(nest.at(steps[u]) != std::to_array(at[u].of));
    short_ones += static_cast<int>(cuda::is_short(nest));
  }
  expect_true(wrong == 0 && short_ones > 1000 && short_ones < 19'000, "both widths are right");
}

TEST(CudaArithmetic, PiecesCoverAGroupAndAreEachJoinedOnce) {
  const cuda::Cutting cutting{2};
  const cuda::Cutting next{4};
  for (int64_t begin = int64_t{1} << 40; begin < (int64_t{1} << 40) + 17; ++begin) {
    for (int64_t length = 8; length < 100; ++length) {
      const cuda::Span group{begin, begin + length};
      int64_t covered = begin;
      int64_t joined = cutting.first_marker(group);
      for (int64_t marker = joined; marker << cutting.shift < group.end; ++marker) {
        const cuda::Span piece = cutting.piece(group, marker);
        const cuda::Span partials = cutting.to_join(group, marker, next);
        if (piece.length() > 0 && piece.length() < 8 && piece.begin == covered) covered = piece.end;
        ASSERT_EQ(piece.length() > 0, partials.begin <= marker && marker < partials.end);
        if (partials.begin == marker) joined = marker == joined ? partials.end : -1;
        ASSERT_TRUE(partials.length() == 0 || partials.end == joined);
      }
      ASSERT_EQ(covered, group.end);
      ASSERT_EQ(joined, cutting.first_marker(group) + length / 4);
    }
  }
}

}  // namespace
}  // namespace oarlock::test
