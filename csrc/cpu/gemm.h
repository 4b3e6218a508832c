// The matrix product under every dense kernel, on one thread and on blocks that fit the cache.
//
// Operands are made of 32-bit words: a float, two bf16 that are neighbours along the sum, or two
// 16-bit integers. With that, one tile and one set of layouts serve every precision.
#pragma once

#include "cpu/simd.h"

namespace rhkh::RHKH_ISA {

using Word = float;

constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;  // as many as fit in the registers
constexpr int64_t kPanel = kTileVectors * kLanes;

// Without a bf16 instruction, rounding would lose accuracy and gain no speed.
RHKH_INLINE bool uses_bf16([[maybe_unused]] Precision precision) {
#ifdef __AVX512BF16__
  return precision == Precision::kBfloat16;
#else
  return false;
#endif
}

RHKH_INLINE int64_t words_for(Precision precision, int64_t depth) {
  return uses_bf16(precision) ? divide_up(depth, 2) : depth;
}

// Pads a row to an odd number of cache lines, so that a column spreads over all cache sets.
RHKH_INLINE int64_t padded(int64_t length) { return (divide_up(length, 16) | 1) * 16; }

// The left operand. Its words are broadcast one by one, so it may have any strides.
struct Left {
  const Word* data;
  int64_t rows, words, row_stride, word_stride;
};

// The right operand, (words, cols). Each row must be readable up to a whole number of vectors.
struct Right {
  const Word* data;
  int64_t cols, stride;
  Precision precision;
};

struct Output {
  float* data;
  int64_t stride;
  const float* addend = nullptr;  // may be `data`, to accumulate
  int64_t addend_stride = 0;
};

RHKH_INLINE Output accumulating(float* data, int64_t stride, bool accumulate) {
  return {data, stride, accumulate ? data : nullptr, stride};
}

// Gives the words of buffer that packing a matrix needs, as either operand and in either layout.
RHKH_INLINE int64_t packed_size(Precision precision, int64_t rows, int64_t cols) {
  return greater(padded(rows) * round_up(words_for(precision, cols), kLanes),
                 padded(cols) * round_up(words_for(precision, rows), kLanes));
}

// A left operand with contiguous float32 rows is used in place. All others are copied to `buffer`.
Left pack_left(Precision precision, const Matrix& matrix, Word* buffer);
Right pack_right(Precision precision, const Matrix& matrix, Word* buffer);

// Writes the transpose of `matrix` as rows that lie `stride` apart.
void transpose(const Matrix& matrix, float* out, int64_t stride);

// Transposes up to kLanes rows into `length` vectors, one row to a lane. Spare lanes get zeros.
inline void rows_to_lanes(const float* rows, int64_t count, int64_t length, int64_t stride,
                          float* vectors) {
  if (count < kLanes) fill(vectors, length * kLanes, 0);
  transpose({rows, count, length, stride, 1}, vectors, kLanes);
}

inline void lanes_to_rows(const float* vectors, int64_t count, int64_t length, float* rows,
                          int64_t stride) {
  transpose({vectors, length, count, kLanes, 1}, rows, stride);
}

// Memory that the caller will read next. A matrix product leaves the memory bus idle, so it
// prefetches a few lines of this memory with each tile.
struct Upcoming {
  const float* data = nullptr;
  int64_t count = 0;
};

// Spreads the fetching of some memory over a number of calls.
class Prefetcher {
 public:
  Prefetcher(Upcoming memory, int64_t calls)
      : next_(memory.data), end_(next_ + memory.count), share_(divide_up(memory.count, calls)) {}

  RHKH_INLINE void fetch_share() {
    const float* stop = next_ + lesser(share_, end_ - next_);
    for (; next_ < stop; next_ += 16) __builtin_prefetch(next_, 0, 2);
  }

 private:
  const float *next_, *end_;
  int64_t share_;
};

// Gives the memory that a matrix spans, or nothing if most of that memory is not the matrix's own.
RHKH_INLINE Upcoming upcoming(const Matrix& m) {
  const int64_t span = (m.rows - 1) * m.row_stride + (m.cols - 1) * m.col_stride + 1;
  return m.rows > 0 && m.cols > 0 && span <= 2 * m.rows * m.cols ? Upcoming{m.data, span}
                                                                 : Upcoming{};
}

// out = left right + addend. Every element is summed in the same order, wherever it lies.
void multiply(const Left& left, const Right& right, const Output& out, Upcoming first = {},
              Upcoming second = {});

// The same for words that are pairs of 16-bit integers. `right` is (words, kPanel), and
// the output holds the bits of 32-bit integers.
void multiply_integers(const Left& left, const Word* right, const Output& out, Upcoming next);

#ifdef __AVX512BF16__
// Rounds 32 floats to bf16, and keeps their order.
RHKH_INLINE Vec narrow(Vec low, Vec high) { return (Vec)_mm512_cvtne2ps_pbh(high, low); }

// Rounds two vectors to bf16 and interleaves them, so that each lane holds a pair.
RHKH_INLINE Vec pair_up(Vec first, Vec second) {
  return narrow(zip_low(first, second), zip_high(first, second));
}
#endif

}  // namespace rhkh::RHKH_ISA
