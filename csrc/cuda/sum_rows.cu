#include "cuda/sum_rows.cuh"
#include "cuda/warp.cuh"

namespace rhkh::cuda {
namespace {

constexpr int64_t kGroupRows = 256;

// Sums each group of rows into a row of `out`. A column is shared among `ways` threads.
__global__ void sum_groups(const float* matrix, int64_t rows, int64_t cols, int ways, SplitRow out,
                           const float* bias) {
  const int width = kBlockThreads / ways, way = threadIdx.x / width;
  const int64_t strips = divide_up(cols, width), group = blockIdx.x / strips;
  const int64_t col = blockIdx.x % strips * width + threadIdx.x % width;
  const int64_t end = col < cols ? lesser(rows, (group + 1) * kGroupRows) : 0;
  float sum = 0.0f;
#pragma unroll 8
  for (int64_t row = group * kGroupRows + way; row < end; row += ways) {
    const float value = matrix[row * cols + col];
    sum += bias && bias[row] == -INFINITY ? 0.0f : value;
  }
  float* sums = shared_memory<float>();
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (way > 0 || col >= cols) return;
  for (int other = 1; other < ways; ++other) sum += sums[other * width + threadIdx.x];
  out[group * cols + col] = sum;
}

}  // namespace

void sum_rows(const Launch& launch, const float* matrix, int64_t rows, const SplitRow& out,
              const float* bias) {
  const int64_t cols = out.size(), groups = greater(divide_up(rows, kGroupRows), 1);
  const int ways = rows <= 16 ? 1 : kBlockWarps;
  const SplitRow sums =
      groups == 1 ? out : SplitRow{launch.scratch<float>(groups * cols), groups * cols};
  Grid grid{groups * divide_up(cols, kBlockThreads / ways)};
  grid.shared_bytes = kBlockThreads * sizeof(float);
  start(launch, sum_groups, grid, matrix, rows, cols, ways, sums, bias);
  if (groups > 1) sum_rows(launch, sums.head, groups, out);
}

}  // namespace rhkh::cuda
