#pragma once

#include "ops/kernel.h"

namespace rhkh {

// out[row] = sum over the row's entries of weight * left[i] * right[j], as complex spectra.
//
// With conjugated entities on the left and roles on the right, this is RHNN's aggregation. The same
// sum over the two transposed plans gives its gradients. Consecutive entries with the same j share
// one complex product. A row may be empty or hold millions of entries.
//
// In the layout of ops/fourier.h, frequency k < (d + 1) / 2 is the pair (x[k], x[d / 2 + k]).
// Pair 0 is two real numbers, the constant and the highest frequency; odd d has only the first.
struct RhnnAggregate {
  int64_t rows, entries, d;
  const float *left, *right;
  const int64_t* offsets;  // (rows + 1)
  const int32_t* indices;  // (entries, 2): i, j
  const float* weights;    // (entries)
  bool conjugate;          // of left
  float* out;
};
RHKH_KERNEL(RhnnAggregate)

template <class T>
struct Complex {
  T re, im;
};

// `is_real` marks pair 0.
template <class T, class Mask>
RHKH_INLINE Complex<T> spectral_product(Complex<T> a, Complex<T> b, bool conjugate, Mask is_real) {
  const T im = conjugate ? -a.im : a.im;
  return {is_real ? a.re * b.re : a.re * b.re - im * b.im,
          is_real ? a.im * b.im : a.re * b.im + im * b.re};
}

// Longer rows are cut at multiples of this many entries, and the pieces summed in order.
constexpr int64_t kRowPiece = 256;

// Finds the row that holds an entry.
RHKH_INLINE int64_t row_of(const int64_t* offsets, int64_t rows, int64_t entry) {
  int64_t low = 0, high = rows;
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    (offsets[middle] <= entry ? low : high) = middle;
  }
  return low;
}

// Gives the end of the first piece of the row [begin, end).
RHKH_INLINE int64_t first_piece_end(int64_t begin, int64_t end) {
  return end - begin <= kRowPiece ? end : round_up(begin + 1, kRowPiece);
}

}  // namespace rhkh
