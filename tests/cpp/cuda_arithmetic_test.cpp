// The CUDA back end's index arithmetic, at sizes that no test could allocate.

#include "cuda/chunking.h"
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
    const cuda::FastDivisor divisor(value);
    const Int multiple = kMost - kMost % value;
    for (const Int number :
         {Int{0}, kMost, multiple, multiple - 1, static_cast<Int>(any_magnitude(random, bits))}) {
      const auto [quotient, remainder] = divisor.divmod(number);
      wrong += static_cast<int>(quotient != number / value || remainder != number % value);
    }
  }
  return wrong;
}

TEST(CudaArithmetic, ADivisorIsExact) {
  expect_true(wrong_quotients<int32_t>(31) == 0, "in 32 bits");
  expect_true(wrong_quotients<int64_t>(62) == 0, "in 64 bits");
}

TEST(CudaArithmetic, LoopsAgreeWithLoopNestOnEitherSideOf2To31) {
  Random random(2);
  int wrong = 0;
  int narrow = 0;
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
    narrow += static_cast<int>(cuda::fits_int32(nest));
  }
  expect_true(wrong == 0 && narrow > 1000 && narrow < 19'000, "both widths are right");
}

TEST(CudaArithmetic, ChunksCoverAGroupAndAreEachCombinedOnce) {
  const cuda::Chunking chunking{2};
  const cuda::Chunking next{4};
  for (int64_t begin = int64_t{1} << 40; begin < (int64_t{1} << 40) + 17; ++begin) {
    for (int64_t length = 8; length < 100; ++length) {
      const cuda::Span group{begin, begin + length};
      int64_t covered = begin;
      int64_t combined = chunking.first_id(group);
      for (int64_t chunk_id = combined; chunk_id << chunking.shift < group.end; ++chunk_id) {
        const cuda::Span chunk = chunking.chunk(group, chunk_id);
        const cuda::Span partials = chunking.combined_with(group, chunk_id, next);
        if (chunk.length() > 0 && chunk.length() < 8 && chunk.begin == covered) covered = chunk.end;
        ASSERT_EQ(chunk.length() > 0, partials.begin <= chunk_id && chunk_id < partials.end);
        if (partials.begin == chunk_id) combined = chunk_id == combined ? partials.end : -1;
        ASSERT_TRUE(partials.length() == 0 || partials.end == combined);
      }
      ASSERT_EQ(covered, group.end);
      ASSERT_EQ(combined, chunking.first_id(group) + length / 4);
    }
  }
}

}  // namespace
}  // namespace oarlock::test
