// A warp for each row. Only the first pass over a row goes to memory; the rest find it in the
// cache.
#include "cuda/sum_rows.cuh"
#include "cuda/warp.cuh"
#include "ops/norm_activate.h"

namespace rhkh::cuda {
namespace {

constexpr int kGroupRows = 2 * kBlockWarps;

struct Statistics {
  float mean, inverse_spread;

  RHKH_DEVICE float normalise(float x) const { return (x - mean) * inverse_spread; }
};

RHKH_DEVICE Statistics statistics_of(const float* x, int64_t d) {
  float sum = 0.0f, squares = 0.0f;
#pragma unroll 4
  for (int64_t col = lane(); col < d; col += kLanes) sum += x[col];
  const float mean = lane_sum(sum) / d;
#pragma unroll 4
  for (int64_t col = lane(); col < d; col += kLanes) squares += (x[col] - mean) * (x[col] - mean);
  return {mean, 1.0f / sqrtf(lane_sum(squares) / d + kNormEpsilon)};
}

RHKH_DEVICE float activated(const NormActivateInputs& in, float normal, int64_t col) {
  return activate(in.activation, normal * in.gain[col] + in.shift[col]);
}

__global__ void normalise_rows(NormActivate op) {
  const NormActivateInputs& in = op.in;
  const int64_t row = warp_in_grid();
  if (row >= in.rows) return;
  const float* x = in.x + row * in.d;
  const Statistics statistics = statistics_of(x, in.d);
  const RowDropout dropout(in, row);
  for (int64_t col = lane(); col < in.d; col += kLanes) {
    op.out[row * in.d + col] = activated(in, statistics.normalise(x[col]), col) *
                               dropout.factor<float>(static_cast<uint32_t>(col));
  }
}

// What a row's gradient loses because its mean and its spread are fixed.
struct RowGradient {
  Statistics statistics;
  float mean, slant;
};

// A block takes a group of rows: first row by row, leaving the gradient before the activation in
// grad_x, then column by column. `partials` is (groups, 2, d): the gain's sums, then the shift's.
__global__ void differentiate_rows(NormActivateBackward op, float* partials) {
  const NormActivateInputs& in = op.in;
  const int64_t first = int64_t{blockIdx.x} * kGroupRows;
  const int count = lesser(in.rows - first, kGroupRows);
  RowGradient* rows = shared_memory<RowGradient>();

  for (int i = warp_in_block(); i < count; i += kBlockWarps) {
    const int64_t start = (first + i) * in.d;
    const Statistics statistics = statistics_of(in.x + start, in.d);
    const RowDropout dropout(in, first + i);
    float sum = 0.0f, slant = 0.0f;
    for (int64_t col = lane(); col < in.d; col += kLanes) {
      const float normal = statistics.normalise(in.x[start + col]);
      const float grad = op.grad_out[start + col] *
                         dropout.factor<float>(static_cast<uint32_t>(col)) *
                         slope(in.activation, activated(in, normal, col));
      op.grad_x[start + col] = grad;
      sum += grad * in.gain[col];
      slant += grad * in.gain[col] * normal;
    }
    const RowGradient row{statistics, lane_sum(sum) / in.d, lane_sum(slant) / in.d};
    if (lane() == 0) rows[i] = row;
  }
  __syncthreads();

  for (int64_t col = threadIdx.x; col < in.d; col += kBlockThreads) {
    // All loads come first: the compiler cannot move one past a store that it might overlap.
    float xs[kGroupRows], grads[kGroupRows];
#pragma unroll
    for (int i = 0; i < kGroupRows; ++i) {
      const int64_t at = (first + min(i, count - 1)) * in.d + col;
      xs[i] = in.x[at];
      grads[i] = op.grad_x[at];
    }
    const float gain = in.gain[col];
    float grad_gain = 0.0f, grad_shift = 0.0f;
#pragma unroll
    for (int i = 0; i < kGroupRows; ++i) {
      if (i >= count) break;
      const RowGradient row = rows[i];
      const float normal = row.statistics.normalise(xs[i]);
      grad_gain += grads[i] * normal;
      grad_shift += grads[i];
      op.grad_x[(first + i) * in.d + col] =
          (grads[i] * gain - row.mean - normal * row.slant) * row.statistics.inverse_spread;
    }
    float* own = partials + blockIdx.x * in.d * 2;
    own[col] = grad_gain;
    own[in.d + col] = grad_shift;
  }
}

}  // namespace

void run(Tag, const NormActivate& op, const Launch& launch) {
  start(launch, normalise_rows, warp_per_item(op.in.rows), op);
}

void run(Tag, const NormActivateBackward& op, const Launch& launch) {
  Grid grid{divide_up(op.in.rows, kGroupRows)};
  grid.shared_bytes = kGroupRows * sizeof(RowGradient);
  const SplitRow grads{op.grad_gain, op.in.d, op.grad_shift, op.in.d};
  float* partials = launch.scratch<float>(grid.x * grads.size());
  start(launch, differentiate_rows, grid, op, partials);
  sum_rows(launch, partials, grid.x, grads);
}

}  // namespace rhkh::cuda
