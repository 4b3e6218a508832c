// Elementwise maths, written for a float (CUDA) or a vector of floats (CPU).
#pragma once

#include "ops/kernel.h"

namespace rhkh {

// Each backend specialises this with `tanh` and `sqrt` for its number type.
template <class T>
struct Math;

enum class Activation { kTanh, kRelu };

template <class T>
RHKH_INLINE T activate(Activation activation, T x) {
  if (activation == Activation::kTanh) return Math<T>::tanh(x);
  return x < 0.0f ? T{} : x;  // a NaN fails the comparison, so it passes through
}

// Computes the activation's derivative from its output.
template <class T>
RHKH_INLINE T slope(Activation activation, T y) {
  if (activation == Activation::kTanh) return 1.0f - y * y;
  return y > 0.0f ? T{} + 1.0f : T{};
}

}  // namespace rhkh
