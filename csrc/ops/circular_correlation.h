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

// The kernels keep a row in their fastest memory. Past this width Python calls torch's FFT.
constexpr int64_t kMaxDirectWidth = 512;

}  // namespace rhkh
