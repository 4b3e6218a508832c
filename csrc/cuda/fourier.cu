// A direct transform, since the rows are short: a thread makes one output for each of a few rows.
// This is one launch, where cuFFT needs a dozen more to scale and reorder its result.
#include "cuda/warp.cuh"
#include "ops/fourier.h"

namespace rhkh::cuda {
namespace {

constexpr int kRows = 8;
constexpr int kRun = 16;  // terms are summed in runs, which keeps the rounding error near an FFT's

struct alignas(16) Column {
  float at[kRows];
};

// The factor that makes element `index` of a spectrum orthonormal.
RHKH_DEVICE float scale_of(int index, int d) {
  return sqrtf((index == 0 || 2 * index == d ? 1.0f : 2.0f) / d);
}

// sums += columns[i] * wave[(phase + i * stride) mod d], for i below `count`.
RHKH_DEVICE void add_terms(Column& sums, const Column* columns, int count, const float* wave,
                           int phase, int stride, int d) {
  for (int first = 0; first < count; first += kRun) {
    Column run{};
#pragma unroll 4
    for (int i = first; i < min(first + kRun, count); ++i) {
      const Column column = columns[i];
#pragma unroll
      for (int row = 0; row < kRows; ++row) run.at[row] += column.at[row] * wave[phase];
      phase += phase + stride < d ? stride : stride - d;
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) sums.at[row] += run.at[row];
  }
}

__global__ void transform_rows(Fourier op) {
  const int d = op.d, real_parts = d / 2 + 1;
  const int64_t top = int64_t{blockIdx.x} * kRows;
  Column* columns = shared_memory<Column>();
  float* cosines = reinterpret_cast<float*>(columns + d);
  float* minus_sines = cosines + d;
  for (int i = threadIdx.x; i < d; i += kBlockThreads) {
    double sine, cosine;
    sincospi(2.0 * i / d, &sine, &cosine);
    cosines[i] = cosine;
    minus_sines[i] = -sine;
    const float scale = op.inverse ? scale_of(i, d) : 1.0f;
    Column column;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      column.at[row] = top + row < op.rows ? scale * op.x[(top + row) * d + i] : 0.0f;
    }
    columns[i] = column;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < d; i += kBlockThreads) {
    Column sums{};
    if (op.inverse) {
      add_terms(sums, columns, real_parts, cosines, 0, i, d);
      add_terms(sums, columns + real_parts, d - real_parts, minus_sines, i, i, d);
    } else {
      const bool is_real = i < real_parts;
      add_terms(sums, columns, d, is_real ? cosines : minus_sines, 0, is_real ? i : i - d / 2, d);
    }
    const float scale = op.inverse ? 1.0f : scale_of(i, d);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (top + row < op.rows) op.out[(top + row) * d + i] = scale * sums.at[row];
    }
  }
}

}  // namespace

void run(Tag, const Fourier& op, const Launch& launch) {
  Grid grid{divide_up(op.rows, kRows)};
  grid.shared_bytes = op.d * (sizeof(Column) + 2 * sizeof(float));
  start(launch, transform_rows, grid, op);
}

}  // namespace rhkh::cuda
