#include "cpu/gemm.h"

namespace rhkh::RHKH_ISA {
namespace {

enum class Words { kFloat32, kBfloat16, kInt16 };

RHKH_INLINE Vec multiply_add_integers(Vec sum, Vec a, Vec b) {
#if defined(__AVX512VNNI__)
  // GCC 12 spills the sums if this is written as its intrinsic.
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#elif defined(__AVX512F__)
  return (Vec)((Bits)sum + (Bits)_mm512_madd_epi16((__m512i)a, (__m512i)b));
#elif defined(__AVX2__)
  return (Vec)((Bits)sum + (Bits)_mm256_madd_epi16((__m256i)a, (__m256i)b));
#elif defined(__SSE2__)
  return (Vec)((Bits)sum + (Bits)_mm_madd_epi16((__m128i)a, (__m128i)b));
#else
  const Ints lows = ((Ints)((Bits)a << 16) >> 16) * ((Ints)((Bits)b << 16) >> 16);
  return (Vec)((Bits)sum + (Bits)lows + (Bits)(((Ints)a >> 16) * ((Ints)b >> 16)));
#endif
}

template <Words kWords>
RHKH_INLINE Vec multiply_add(Vec sum, Vec a, Vec b) {
  if constexpr (kWords == Words::kInt16) return multiply_add_integers(sum, a, b);
#ifdef __AVX512BF16__
  if constexpr (kWords == Words::kBfloat16) return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#endif
  return sum + a * b;
}

// Computes kRows rows by kVectors vectors of the output, in registers.
template <Words kWords, int kRows, int kVectors>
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
      const Vec factor = (Vec)(__builtin_bit_cast(uint32_t, a[r * left.row_stride]) + Bits{});
      RHKH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = multiply_add<kWords>(sums[r][v], factor, columns[v]);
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
template <Words kWords, int kVectors>
void panel(const Left left, const Right right, const Output out, int64_t col, int64_t vectors,
           Prefetcher (&ahead)[2]) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return panel<kWords, kVectors - 1>(left, right, out, col, vectors, ahead);
  }
  int64_t row = 0;
  for (; row + kTileRows <= left.rows; row += kTileRows) {
    for (Prefetcher& prefetcher : ahead) prefetcher.fetch_share();
    tile<kWords, kTileRows, kVectors>(left, right, out, row, col);
  }
  for (; row + 2 <= left.rows; row += 2) tile<kWords, 2, kVectors>(left, right, out, row, col);
  if (row < left.rows) tile<kWords, 1, kVectors>(left, right, out, row, col);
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
      panel<Words::kBfloat16, kTileVectors>(left, right, out, col, width, ahead);
    } else {
      panel<Words::kFloat32, kTileVectors>(left, right, out, col, width, ahead);
    }
    col += width * kLanes;
    vectors -= width;
  }
}

void multiply_integers(const Left& left, const Word* right, const Output& out, Upcoming next) {
  const Right columns{right, kPanel, kPanel, Precision::kFloat32};
  Prefetcher ahead[2] = {{next, greater(1, left.rows / kTileRows)}, {{}, 1}};
  panel<Words::kInt16, kTileVectors>(left, columns, out, 0, kTileVectors, ahead);
}

}  // namespace rhkh::RHKH_ISA
