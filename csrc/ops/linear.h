#pragma once

#include "ops/kernel.h"

namespace rhkh {

// out = x weight + bias.
struct Linear {
  Matrix x, weight;
  const float* bias;    // optional
  int64_t bias_stride;  // between its rows; 0 if one row serves them all
  Precision precision;
  // Lets threads share the sum, as a weight's gradient needs. Without it a row of `out` does not
  // depend on the other rows or on the thread count, even in its rounding.
  bool split_sum;
  float* out;
};
RHKH_CPU_KERNEL(Linear)

}  // namespace rhkh
