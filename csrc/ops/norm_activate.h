#pragma once

#include "ops/activation.h"

namespace rhkh {

// out = dropout(activate(layer_norm(x) * gain + shift)), row by row.
struct NormActivateInputs {
  int64_t rows, d;
  const float* x;
  const float *gain, *shift;  // (d)
  Activation activation;
  float dropout;        // in [0, 1)
  const int64_t* seed;  // one value, on the device; optional if dropout is 0
};

struct NormActivate {
  NormActivateInputs in;
  float* out;
};
RHKH_KERNEL(NormActivate)

// Recomputes the statistics, the activation and the mask from x.
struct NormActivateBackward {
  NormActivateInputs in;
  const float* grad_out;
  float *grad_x, *grad_gain, *grad_shift;
};
RHKH_KERNEL(NormActivateBackward)

constexpr float kNormEpsilon = 1e-5f;

// MurmurHash3's public-domain finaliser, on a uint32_t or a vector of them.
template <class Bits>
RHKH_INLINE Bits hash32(Bits x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bu;
  x = (x ^ (x >> 13)) * 0xc2b2ae35u;
  return x ^ (x >> 16);
}

// A mask is a function of the seed and the position, so it is never stored.
struct RowDropout {
  uint32_t key, threshold;
  float scale;

  RHKH_INLINE RowDropout(const NormActivateInputs& in, int64_t row) {
    const uint64_t seed = in.seed ? static_cast<uint64_t>(*in.seed) : 0;
    key = hash32(hash32(static_cast<uint32_t>(seed + row)) ^ static_cast<uint32_t>(seed >> 32));
    threshold = static_cast<uint32_t>(in.dropout * 4294967040.0f);
    scale = 1.0f / (1.0f - in.dropout);
  }

  // Gives a column's multiplier, which is 0 or `scale`.
  template <class T, class Bits>
  RHKH_INLINE T factor(Bits column) const {
    return hash32(key + column * 0x9e3779b9u) >= threshold ? T{} + scale : T{};
  }
};

}  // namespace rhkh
