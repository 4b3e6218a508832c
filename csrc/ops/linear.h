#pragma once

#include "ops/kernel.h"

namespace rhkh {

// out = x weight + bias.
struct Linear {
  Matrix x, weight;
  const float* bias;    // optional
  int64_t bias_stride;  // between the bias's rows; 0 adds one row to every output row
  Precision precision;
  // Lets threads divide the inner sum among them, which suits a weight's gradient. Without it a row
  // of `out` does not depend on the other rows or on the thread count, even in its rounding.
  bool split_sum;
  float* out;
};
RHKH_CPU_KERNEL(Linear)

}  // namespace rhkh
