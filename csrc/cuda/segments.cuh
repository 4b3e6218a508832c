// Runs an op with a thread for each column of each segment of rows.
#pragma once

#include "cuda/warp.cuh"

namespace rhkh::cuda {

struct Column {
  using Value = float;
  int64_t index, d;

  RHKH_INLINE float load(const float* x, int64_t row) const { return x[row * d + index]; }
  RHKH_INLINE void store(float* x, int64_t row, float value) const { x[row * d + index] = value; }
};

// The op's header defines scan(op, segment, column).
template <class Op>
__global__ void scan_columns(Op op) {
  const int64_t item = thread_in_grid();
  if (item < op.segments * op.d) scan(op, item / op.d, Column{item % op.d, op.d});
}

template <class Op>
void scan_segments(const Op& op, const Launch& launch) {
  start(launch, scan_columns<Op>, thread_per_item(op.segments * op.d), op);
}

}  // namespace rhkh::cuda
