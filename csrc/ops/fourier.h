#pragma once

#include "ops/kernel.h"

namespace rhkh {

// The orthonormal real Fourier transform of each row, or its inverse. A spectrum is as wide as its
// signal: the real parts of frequencies 0..d/2, then the imaginary parts of 1..(d-1)/2.
struct Fourier {
  int64_t rows, d;  // 1 <= d <= kMaxDirectWidth
  const float* x;
  bool inverse;
  float* out;
};
RHKH_KERNEL(Fourier)

}  // namespace rhkh
