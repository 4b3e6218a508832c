// Products of 16 x 16 matrices on the tensor cores, one warp at a time.
//
// Results and both operands share one layout, so a result, or any matrix that the lanes compute,
// becomes an operand without leaving its registers.
#pragma once

#include "cuda/warp.cuh"

namespace rhkh::cuda {

constexpr int kSide = 16;
constexpr int kLanesPerRow = 4;

// This lane's share of a 16 x 16 matrix: four columns in each of two rows.
struct Fragment {
  static constexpr int kSize = 8;
  float at[kSize];

  // Which of the lane's two rows holds element i, and where those lie in the matrix.
  static RHKH_DEVICE int half(int i) { return i / 2 % 2; }
  static RHKH_DEVICE int row(int half) { return lane() / kLanesPerRow + 8 * half; }
  static RHKH_DEVICE int column(int i) { return first_column() + column_offset(i); }
  static RHKH_DEVICE int first_column() { return lane() % kLanesPerRow * 2; }
  static RHKH_DEVICE int column_offset(int i) { return i / 4 * 8 + i % 2; }

  // The matrix of element(row, column).
  template <class Element>
  static RHKH_DEVICE Fragment of(Element element) {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < kSize; ++i) fragment.at[i] = element(row(half(i)), column(i));
    return fragment;
  }
};

// A Fragment in the precision of a product.
template <Precision kPrecision>
struct Operand {
  static constexpr int kWords = kPrecision == Precision::kBfloat16 ? 1 : 2;
  uint4 words[kWords];

  static RHKH_DEVICE Operand of(const Fragment& fragment) {
    const float* x = fragment.at;
    if constexpr (kPrecision == Precision::kBfloat16) {
      return {{{bf16_pair(x[0], x[1]), bf16_pair(x[4], x[5]), bf16_pair(x[2], x[3]),
                bf16_pair(x[6], x[7])}}};
    } else {
      const auto bits = [x](int i) { return __float_as_uint(x[i]); };
      return {{{bits(0), bits(1), bits(2), bits(3)}, {bits(4), bits(5), bits(6), bits(7)}}};
    }
  }
};

// A whole warp's Operand in memory. Lanes lie side by side, so global loads coalesce and shared
// loads meet no bank conflict, with no padding or swizzle.
template <Precision kPrecision>
struct Packed {
  static constexpr int kWords = Operand<kPrecision>::kWords;
  uint4 words[kWords][kLanes];

  RHKH_DEVICE Operand<kPrecision> load() const {
    Operand<kPrecision> operand;
#pragma unroll
    for (int i = 0; i < kWords; ++i) operand.words[i] = words[i][lane()];
    return operand;
  }

  RHKH_DEVICE void store(const Fragment& fragment) {
    const auto operand = Operand<kPrecision>::of(fragment);
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i][lane()] = operand.words[i];
  }
};

namespace detail {

// A word is (x, y) from the lane's upper row and (z, w) from its lower. The instructions may number
// those columns differently, but alike on both sides, which only reorders a sum.
template <void (*kMma)(float*, uint4, uint2)>
RHKH_DEVICE void multiply_words(Fragment& sums, uint4 a, uint4 b) {
  kMma(sums.at, {a.x, a.z, a.y, a.w}, {b.x, b.y});
  kMma(sums.at + 4, {a.x, a.z, a.y, a.w}, {b.z, b.w});
}

// A float32 is its nearest TF32 number, of 11 significant bits, plus a remainder.
RHKH_DEVICE uint4 high_part(uint4 word) {
  const auto round = [](uint32_t x) { return (x + 0x1000u) & 0xffffe000u; };
  return {round(word.x), round(word.y), round(word.z), round(word.w)};
}

RHKH_DEVICE uint4 low_part(uint4 word) {
  const auto minus = [](uint32_t x, uint32_t y) {
    return __float_as_uint(__uint_as_float(x) - __uint_as_float(y));
  };
  const uint4 high = high_part(word);
  return {minus(word.x, high.x), minus(word.y, high.y), minus(word.z, high.z),
          minus(word.w, high.w)};
}

}  // namespace detail

// sums += a b^T. An element's rounding depends on its two rows alone, not on where they lie.
// With kMirrored and the operands exchanged, the result is the transpose, bit for bit.
template <bool kMirrored = false, Precision kPrecision>
RHKH_DEVICE void multiply_add(Fragment& sums, const Operand<kPrecision>& a,
                              const Operand<kPrecision>& b) {
  using namespace detail;
  if constexpr (kPrecision == Precision::kBfloat16) {
    multiply_words<mma_bf16>(sums, a.words[0], b.words[0]);
  } else {
    // Three TF32 products, the small ones first. Tensor cores round their sums towards zero, which
    // adds up over a long row, so the running sum is kept outside them.
    Fragment product{};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4 x = a.words[i], y = b.words[i];
      if (kMirrored) multiply_words<mma_tf32>(product, high_part(x), low_part(y));
      multiply_words<mma_tf32>(product, low_part(x), high_part(y));
      if (!kMirrored) multiply_words<mma_tf32>(product, high_part(x), low_part(y));
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      multiply_words<mma_tf32>(product, high_part(a.words[i]), high_part(b.words[i]));
    }
#pragma unroll
    for (int i = 0; i < Fragment::kSize; ++i) sums.at[i] += product.at[i];
  }
}

}  // namespace rhkh::cuda
