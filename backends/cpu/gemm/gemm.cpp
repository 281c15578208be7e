// Our own GEMM, for thin shapes, 16-bit types and odd strides, at which a BLAS is slow or absent.
// Each element sums its terms in an order that depends on the shapes alone.
#include <cfenv>
#include <cmath>

#include "cpu/gemm/blas.h"
#include "cpu/gemm/product.h"
#include "cpu/primitives.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kBlockRows = 192;
constexpr int64_t kBlockColumnBytes = 1024;
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kMaxSplits = 32;

int64_t block_columns(const Product& product) {
  return kBlockColumnBytes / size_of(product.compute());
}

/// With few rows, `b` is read once from memory, and that goes best a few of its rows at a time.
bool streams_b(const Product& product) {
  return product.m <= 4 && product.b.has_dense_rows(product.n) &&
         product.n * product.k > kBlockDepth * kBlockDepth;
}

int64_t block_depth(const Product& product) { return streams_b(product) ? 16 : kBlockDepth; }

/// The instruction for bfloat16 pairs raises no flags, but the core needs one to repair an
/// overflow. A row of float32 `results` times zeros is NaN if any of them is not finite.
void flag_overflow(const Rows& results, int64_t rows, int64_t columns) {
  alignas(64) static char zeros[kBlockColumnBytes];
  std::array<double, kBlockRows> sums{};
  simd::dot_rows(sums.data(), results, {zeros, OARLOCK_FLOAT32, 0, sizeof(float)}, rows, columns);
  if (std::ranges::any_of(sums, [](double sum) { return std::isnan(sum); }))
    std::feraiseexcept(FE_OVERFLOW);
}

/// Multiplies blocks of the output on one thread.
class Multiplier {
 public:
  explicit Multiplier(const Product& product)
      : dtype_(product.compute()),
        size_(size_of(dtype_)),
        pair_(product.a.dtype == OARLOCK_BFLOAT16 && simd::multiplies_pairs() ? 2 : 1),
        depth_(ceil_div(product.k, pair_ * ceil_div(product.k, pair_ * block_depth(product)))),
        a_buffer_((std::min(product.m, kBlockRows) + 32) * depth_ * size_),
        b_buffer_(depth_ * (std::min(product.n * size_, kBlockColumnBytes) + simd::kMaxPanelBytes)),
        c_buffer_(std::min(product.m, kBlockRows) *
                  std::min(product.n * size_, kBlockColumnBytes)) {}

  void run(const Product& product, int64_t row, int64_t rows, int64_t column) {
    const int64_t columns = std::min(block_columns(product), product.n - column);
    const Rows out = product.c.from(row, column);
    const Rows staged = Rows::dense(c_buffer_.get(), dtype_, columns);
    const bool direct = is_native(out, columns);
    simd::GemmBlock block{
        rows,          columns,      0,    {},        {}, direct ? out : staged, {},
        product.alpha, product.beta, true, pair_ == 2};
    block.c.column_stride = size_;
    alignas(64) char bias[kBlockColumnBytes];
    if (product.addend.data != nullptr) {
      block.addend = product.addend.from(row, column);
      if (!is_native(block.addend, columns) && block.addend.row_stride == 0) {
        block.addend = {bias, dtype_, 0, size_};
        copy_rows(block.addend, product.addend.from(row, column), 1, columns);
      } else if (!is_native(block.addend, columns)) {
        copy_rows(block.c, block.addend, rows, columns);
        block.addend = block.c;
      }
    }
    for (int64_t k = 0; k < product.k; k += pair_ * depth_) {
      const int64_t depth = std::min(pair_ * depth_, product.k - k);
      const Rows a = product.a.from(row, k);
      block.k = ceil_div(depth, pair_);
      block.a = block.paired ? pair_a(a, rows, depth) : pack_a(a, rows, depth);
      pack_b(product.b.from(k, column), depth, block);
      if (streams_b(product)) prefetch_next(product, k + depth, column, columns);
      simd::gemm_block(block);
      block.addend = block.c;
      block.beta = 1;
    }
    if (block.paired) flag_overflow(block.c, rows, columns);
    if (!direct) copy_rows(out, staged, rows, columns);
  }

 private:
  bool is_native(const Rows& rows, int64_t width) const {
    return rows.dtype == dtype_ && rows.has_dense_rows(width);
  }

  void prefetch_next(const Product& product, int64_t k, int64_t column, int64_t columns) const {
    const Rows b = product.b.from(0, column);
    for (int64_t row = k; row < std::min(product.k, k + pair_ * depth_); ++row) {
      prefetch_lines(b.row(row), columns * b.column_stride);
    }
  }

  Rows pack_a(const Rows& a, int64_t rows, int64_t depth) const {
    if (is_native(a, depth)) return a;
    if (a.row_stride != size_of(a.dtype)) {
      const Rows packed = Rows::dense(a_buffer_.get(), dtype_, depth);
      copy_rows(packed, a, rows, depth);
      return packed;
    }
    // An odd number of cache lines between columns spreads them over the cache's sets.
    const int64_t stride =
        rows * size_ <= 64 ? rows * size_ : (ceil_div(rows * size_, 64) | 1) * 64;
    const Rows packed{a_buffer_.get(), dtype_, size_, stride};
    copy_rows(packed.transposed(), a.transposed(), depth, rows);
    return packed;
  }

  Rows pair_a(Rows a, int64_t rows, int64_t depth) const {
    if (a.column_stride != 2 || depth % 2 != 0) {
      const Rows packed = Rows::dense(a_buffer_.get(), a.dtype, depth + depth % 2);
      for (int64_t r = 0; depth % 2 != 0 && r < rows; ++r)
        store<uint16_t>(packed.from(r, depth).data, 0);
      copy_rows(packed, a, rows, depth);
      a = packed;
    }
    return {a.data, dtype_, a.row_stride, size_};
  }

  void pack_b(const Rows& b, int64_t depth, simd::GemmBlock& block) {
    block.packed =
        block.m > 12 || !is_native(b, block.n) || block.n * size_ % simd::kMaxPanelBytes != 0;
    block.b = block.packed ? Rows{b_buffer_.get(), dtype_} : b;
    const std::array key = {reinterpret_cast<int64_t>(b.data), depth, block.n};
    if (!block.packed || key == packed_) return;
    block.paired ? simd::pack_pairs(b_buffer_.get(), b, depth, block.n)
                 : simd::pack_panels(b_buffer_.get(), dtype_, b, depth, block.n);
    packed_ = key;
  }

  const DType dtype_;
  const int64_t size_;
  /// How many steps of k one element of the kernel holds: 2 for pairs of bfloat16, and else 1.
  const int64_t pair_;
  const int64_t depth_;
  ScratchBytes a_buffer_;
  ScratchBytes b_buffer_;
  ScratchBytes c_buffer_;
  std::array<int64_t, 3> packed_{};
};

void multiply(const OarlockCall& call, const Product& product) {
  if (is_gemv(product)) return gemv(call, product);
  const int64_t across = ceil_div(product.n, block_columns(product));
  // Rows are independent, so their blocks may follow the thread count.
  const int64_t threads = product.cost() >= 2 * kBytesPerTask ? threads_for(call) : 1;
  const int64_t least_down = ceil_div(ceil_div(product.m, kBlockRows) * across, threads) * threads;
  const int64_t rows =
      std::min(kBlockRows, ceil_div(ceil_div(product.m, ceil_div(least_down, across)), 12) * 12);
  const int64_t down = ceil_div(product.m, rows);
  parallel_for(call, down * across, product.cost() / (down * across) + 1,
               [&](int64_t begin, int64_t end) {
                 Multiplier multiplier(product);
                 for (int64_t tile = begin; tile < end; ++tile) {
                   const int64_t row = tile % down * rows;
                   multiplier.run(product, row, std::min(rows, product.m - row),
                                  tile / down * block_columns(product));
                 }
               });
}

/// Split-K, for a small output with a long inner dimension: threads take ranges of k, and their
/// products are added in order.
void multiply_split_k(const OarlockCall& call, const Product& product, int64_t wanted) {
  const DType dtype = product.compute();
  const int64_t length = ceil_div(ceil_div(product.k, wanted), kBlockDepth) * kBlockDepth;
  const int64_t splits = ceil_div(product.k, length);
  const int64_t elements = product.m * product.n;
  const int64_t bytes = ceil_div(elements * size_of(dtype), 64) * 64;
  const ScratchBytes partials(splits * bytes);
  parallel_each(call, splits, product.cost() / splits, [&](int64_t s) {
    Product split = product;
    split.k = std::min(length, product.k - s * length);
    split.a = product.a.from(0, s * length);
    split.b = product.b.from(s * length, 0);
    split.c = Rows::dense(partials.get() + s * bytes, dtype, product.n);
    if (s > 0) split.addend = {};
    multiply(call, split);
  });
  for (int64_t s = 1; s < splits; ++s) {
    simd::map(OARLOCK_ADD, dtype, partials.get(), partials.get(), partials.get() + s * bytes,
              nullptr, elements);
  }
  copy_rows(product.c, Rows::dense(partials.get(), dtype, product.n), product.m, product.n);
}

bool is_better_transposed(const Product& product) {
  if (is_gemv(product)) return false;
  const int64_t size = size_of(product.a.dtype);
  // SIMD lanes run along the output's rows, so one with few columns is transposed if that is free.
  if (product.n < 8 && product.m > product.n) return product.a.row_stride == size;
  // With a few rows, a transposed `b` would cost more to pack than to multiply.
  const bool spares_packing = product.m <= (product.a.dtype == OARLOCK_BFLOAT16 ? 4 : 16) &&
                              product.n >= 8 * product.m && product.k >= kBlockDepth &&
                              product.b.row_stride == size;
  return spares_packing || is_gemv(product.transposed());
}

}  // namespace

void multiply_each(Product product, const Axis<4>& members) {
  Multiplier multiplier(product);
  for (int64_t i = 0; i < members.extent; ++i, product.advance(members.stride)) {
    for (int64_t column = 0; column < product.n; column += block_columns(product)) {
      for (int64_t row = 0; row < product.m; row += kBlockRows) {
        multiplier.run(product, row, std::min(kBlockRows, product.m - row), column);
      }
    }
  }
}

void gemm(const OarlockCall& call, const OarlockGemm* args) {
  if (gemm_with_blas(call, *args)) return;
  Product product = Product::of(*args);
  if (is_better_transposed(product)) product = product.transposed();
  const int64_t tiles =
      ceil_div(product.m, kBlockRows) * ceil_div(product.n, block_columns(product));
  const int64_t splits = std::min(kMaxSplits / tiles, product.k / (4 * kBlockDepth));
  splits > 1 ? multiply_split_k(call, product, splits) : multiply(call, product);
}

}  // namespace oarlock::cpu
