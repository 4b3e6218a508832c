#pragma once

#include "ops/kernel.h"

namespace rhkh {

// Row by row, out[k] = sum_i a[i] b[(i + k) mod d]; with `convolve`, b[(k - i) mod d].
struct CircularCorrelation {
  int64_t rows, d;  // d <= kMaxDirectWidth
  const float *a, *b;
  bool convolve;
  float* out;
};
RHKH_KERNEL(CircularCorrelation)

// These kernels cost d^2 a row. Past this width an FFT is quicker, and Python calls torch's.
constexpr int64_t kMaxDirectWidth = 512;

}  // namespace rhkh
