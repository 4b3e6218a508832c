#include "cpu/gemm.h"

namespace rhkh::RHKH_ISA {
namespace {

template <bool kBf16>
RHKH_INLINE Vec multiply_add(Vec sum, Vec a, Vec b) {
#ifdef __AVX512BF16__
  if constexpr (kBf16) return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#endif
  return sum + a * b;
}

// Computes kRows rows by kVectors vectors of the output, in registers.
template <bool kBf16, int kRows, int kVectors>
RHKH_INLINE void tile(const Left& left, const Right& right, const Output& out, int64_t row,
                      int64_t col) {
  const Word* a = left.data + row * left.row_stride;
  const Word* b = right.data + col;
  float* c = out.data + row * out.stride + col;
  const float* addend = out.addend ? out.addend + row * out.addend_stride + col : nullptr;

  Vec sums[kRows][kVectors];
  RHKH_UNROLL
  for (int r = 0; r < kRows; ++r) {
    RHKH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Vec{};
      __builtin_prefetch(c + r * out.stride + v * kLanes + kLanes - 1, 1);
    }
  }
  for (int64_t word = 0; word < left.words; ++word, a += left.word_stride, b += right.stride) {
    Vec columns[kVectors];
    RHKH_UNROLL
    for (int v = 0; v < kVectors; ++v) columns[v] = load(b + v * kLanes);
    RHKH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec factor = splat(a[r * left.row_stride]);
      RHKH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = multiply_add<kBf16>(sums[r][v], factor, columns[v]);
      }
    }
  }
  const int64_t last = right.cols - col - (kVectors - 1) * kLanes;
  RHKH_UNROLL
  for (int r = 0; r < kRows; ++r) {
    RHKH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t count = v == kVectors - 1 ? last : kLanes;
      if (addend) sums[r][v] += load(addend + r * out.addend_stride + v * kLanes, count);
      store(c + r * out.stride + v * kLanes, sums[r][v], count);
    }
  }
}

// A panel of columns stays in L1 while all the rows pass over it. The operands are copies, so the
// compiler knows that no store changes them.
template <bool kBf16, int kVectors>
void panel(const Left left, const Right right, const Output out, int64_t col, int64_t vectors,
           Prefetcher (&ahead)[2]) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return panel<kBf16, kVectors - 1>(left, right, out, col, vectors, ahead);
  }
  int64_t row = 0;
  for (; row + kTileRows <= left.rows; row += kTileRows) {
    for (Prefetcher& prefetcher : ahead) prefetcher.fetch_share();
    tile<kBf16, kTileRows, kVectors>(left, right, out, row, col);
  }
  for (; row + 2 <= left.rows; row += 2) tile<kBf16, 2, kVectors>(left, right, out, row, col);
  if (row < left.rows) tile<kBf16, 1, kVectors>(left, right, out, row, col);
}

// Loads kLanes elements of a row from `col`, with zeros past the matrix's edge.
RHKH_INLINE Vec load_row(const Matrix& matrix, int64_t row, int64_t col) {
  if (row >= matrix.rows || col >= matrix.cols) return Vec{};
  const float* from = matrix.data + row * matrix.row_stride + col * matrix.col_stride;
  if (matrix.col_stride == 1) return load(from, matrix.cols - col);
  Vec x{};
  for (int lane = 0; lane < lesser(kLanes, matrix.cols - col); ++lane) {
    x[lane] = from[lane * matrix.col_stride];
  }
  return x;
}

// Loads kLanes consecutive words of a row.
RHKH_INLINE Vec words_along([[maybe_unused]] bool bf16, const Matrix& matrix, int64_t row,
                            int64_t word) {
#ifdef __AVX512BF16__
  if (bf16)
    return narrow(load_row(matrix, row, 2 * word), load_row(matrix, row, 2 * word + kLanes));
#endif
  return load_row(matrix, row, word);
}

// Loads one word from each of kLanes columns.
RHKH_INLINE Vec words_down([[maybe_unused]] bool bf16, const Matrix& matrix, int64_t word,
                           int64_t col) {
#ifdef __AVX512BF16__
  if (bf16) return pair_up(load_row(matrix, 2 * word, col), load_row(matrix, 2 * word + 1, col));
#endif
  return load_row(matrix, word, col);
}

// Not inlined: the compiler would keep each row's address as a loop variable, in memory.
__attribute__((noinline)) void transpose_square(const float* from, int64_t from_stride, float* to,
                                                int64_t to_stride) {
  Vec square[kLanes];
  RHKH_UNROLL
  for (int i = 0; i < kLanes; ++i, from += from_stride) square[i] = load(from);
  transpose(square);
  RHKH_UNROLL
  for (int i = 0; i < kLanes; ++i, to += to_stride) store(to, square[i]);
}

// Row i of `out` gets word i of each of the matrix's rows, then zeros up to `length`.
void transpose_words(bool bf16, const Matrix matrix, Word* out, int64_t stride, int64_t length) {
  const int64_t words = bf16 ? divide_up(matrix.cols, 2) : matrix.cols;
  if (!bf16 && matrix.col_stride == 1 && length == matrix.rows && lesser(length, words) >= kLanes) {
    for (int64_t next_row = 0; next_row < length; next_row += kLanes) {
      for (int64_t next_word = 0; next_word < words; next_word += kLanes) {
        // The last squares overlap their neighbours, so that all are whole.
        const int64_t row = lesser(next_row, length - kLanes),
                      word = lesser(next_word, words - kLanes);
        transpose_square(matrix.data + row * matrix.row_stride + word, matrix.row_stride,
                         out + word * stride + row, stride);
      }
    }
    return;
  }
  for (int64_t row = 0; row < matrix.rows; row += kLanes) {
    for (int64_t word = 0; word < words; word += kLanes) {
      float square[2][kLanes * kLanes];
      for (int i = 0; i < kLanes; ++i)
        store(square[0] + i * kLanes, words_along(bf16, matrix, row + i, word));
      transpose_square(square[0], kLanes, square[1], kLanes);
      for (int i = 0; i < lesser(kLanes, words - word); ++i) {
        store(out + (word + i) * stride + row, load(square[1] + i * kLanes), length - row);
      }
    }
  }
}

}  // namespace

Right pack_right(Precision precision, const Matrix& given, Word* buffer) {
  const Matrix matrix = given;
  const bool bf16 = uses_bf16(precision);
  const int64_t words = words_for(precision, matrix.rows), stride = padded(matrix.cols);
  if (matrix.col_stride == 1) {
    for (int64_t word = 0; word < words; ++word) {
      for (int64_t col = 0; col < matrix.cols; col += kLanes) {
        store(buffer + word * stride + col, words_down(bf16, matrix, word, col));
      }
    }
  } else {
    transpose_words(bf16, matrix.transposed(), buffer, stride, round_up(matrix.cols, kLanes));
  }
  return {buffer, matrix.cols, stride, precision};
}

void transpose(const Matrix& matrix, float* out, int64_t stride) {
  transpose_words(false, matrix, out, stride, matrix.rows);
}

Left pack_left(Precision precision, const Matrix& given, Word* buffer) {
  const Matrix matrix = given;
  const int64_t words = words_for(precision, matrix.cols);
  if (matrix.col_stride != 1) {
    return {buffer, matrix.rows, words, 1,
            pack_right(precision, matrix.transposed(), buffer).stride};
  }
  if (!uses_bf16(precision)) return {matrix.data, matrix.rows, words, matrix.row_stride, 1};
  const int64_t stride = round_up(words, kLanes);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t word = 0; word < words; word += kLanes) {
      store(buffer + row * stride + word, words_along(true, matrix, row, word));
    }
  }
  return {buffer, matrix.rows, words, stride, 1};
}

void multiply(const Left& left, const Right& right, const Output& out, Upcoming first,
              Upcoming second) {
  // Panels have nearly equal widths, because a narrow last panel would leave the FMA units idle.
  int64_t vectors = divide_up(right.cols, kLanes);
  const int64_t tiles = greater(1, left.rows / kTileRows * divide_up(vectors, kTileVectors));
  Prefetcher ahead[2] = {{first, tiles}, {second, tiles}};
  for (int64_t col = 0; vectors > 0;) {
    const int64_t width = divide_up(vectors, divide_up(vectors, kTileVectors));
    if (uses_bf16(right.precision)) {
      panel<true, kTileVectors>(left, right, out, col, width, ahead);
    } else {
      panel<false, kTileVectors>(left, right, out, col, width, ahead);
    }
    col += width * kLanes;
    vectors -= width;
  }
}

}  // namespace rhkh::RHKH_ISA
