// A warp for each row. A lane slides a window along b and makes four outputs from it, so that two
// loads from shared memory feed 16 multiplications.
#include "cuda/warp.cuh"
#include "ops/circular_correlation.h"

namespace rhkh::cuda {
namespace {

constexpr int kWidth = 4;
constexpr int kWarps = 4;

// Each warp keeps a, filled up with zeros to `padded`, then b repeated to twice that length.
__global__ void correlate_rows(CircularCorrelation op, int padded) {
  const int64_t row = warp_in_grid();
  if (row >= op.rows) return;
  const int d = op.d;
  float* a = shared_memory<float>() + warp_in_block() * 3 * padded;
  float* b = a + padded;
  for (int i = lane(); i < padded; i += kLanes) {
    const int source = op.convolve && i > 0 ? d - i : i;  // convolving is correlating with a[-i]
    a[i] = i < d ? op.a[row * d + source] : 0.0f;
  }
  for (int i = lane(); i < 2 * padded; i += kLanes) b[i] = op.b[row * d + i % d];
  __syncwarp();

  const auto load = [](const float* x) { return *reinterpret_cast<const Floats<kWidth>*>(x); };
  for (int k = lane() * kWidth; k < d; k += kLanes * kWidth) {
    Floats<kWidth> sums{}, near = load(b + k);
    for (int i = 0; i < padded; i += kWidth) {
      const Floats<kWidth> left = load(a + i), far = load(b + k + i + kWidth);
#pragma unroll
      for (int u = 0; u < kWidth; ++u) {
#pragma unroll
        for (int v = 0; v < kWidth; ++v) {
          sums.at[v] += left.at[u] * (u + v < kWidth ? near : far).at[(u + v) % kWidth];
        }
      }
      near = far;
    }
#pragma unroll
    for (int v = 0; v < kWidth; ++v) {
      if (k + v < d) op.out[row * d + k + v] = sums.at[v];
    }
  }
}

}  // namespace

void run(Tag, const CircularCorrelation& op, const Launch& launch) {
  if (op.d == 0) return;
  const int padded = round_up(op.d, kWidth);
  const Grid grid{divide_up(op.rows, kWarps), 1, 1, kWarps * kLanes,
                  kWarps * 3 * padded * int64_t{sizeof(float)}};
  start(launch, correlate_rows, grid, op, padded);
}

}  // namespace rhkh::cuda
