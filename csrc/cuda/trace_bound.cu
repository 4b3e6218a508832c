#include "cuda/sum_rows.cuh"
#include "cuda/warp.cuh"
#include "ops/trace_bound.h"

namespace rhkh::cuda {
namespace {

constexpr int kGroupRows = 16;

// A block for each group of queries. `partials` is (groups, 2, d).
__global__ void sum_squares(TraceBound op, float* partials) {
  const TargetScores& in = op.scores;
  for (int64_t col = threadIdx.x; col < in.d; col += kBlockThreads) {
    float left = 0.0f, right = 0.0f;
#pragma unroll
    for (int i = 0; i < kGroupRows; ++i) {
      const int64_t query = int64_t{blockIdx.x} * kGroupRows + i;
      const int64_t answer = query < in.count ? op.answers[query] : -1;
      const float x = in.is_candidate(answer) ? in.queries[query * in.d + col] : 0.0f;
      const float y = in.is_candidate(answer) ? in.table[answer * in.d + col] : 0.0f;
      left += x * x;
      right += y * y;
    }
    partials[blockIdx.x * 2 * in.d + col] = left;
    partials[(blockIdx.x * 2 + 1) * in.d + col] = right;
  }
}

// One block.
__global__ void finish_bound(TraceBound op, const float* squares) {
  const TargetScores& in = op.scores;
  const int64_t queries =
      block_sum<int64_t>(in.count, [&](int64_t i) { return in.is_candidate(op.answers[i]); });
  const float bound = block_sum<float>(in.d, [&](int64_t col) {
    return finish_column(op, col, squares[col], squares[in.d + col], queries);
  });
  if (threadIdx.x == 0) *op.bound = bound;
}

__global__ void differentiate_queries(TraceBoundBackward op) {
  if (warp_in_grid() < op.scores.count) differentiate_query(op, warp_in_grid(), lane(), kLanes);
}

}  // namespace

void run(Tag, const TraceBound& op, const Launch& launch) {
  const int64_t groups = divide_up(op.scores.count, kGroupRows), width = 2 * op.scores.d;
  float *partials = launch.scratch<float>(groups * width), *squares = launch.scratch<float>(width);
  start(launch, sum_squares, {groups}, op, partials);
  sum_rows(launch, partials, groups, {squares, width});
  start(launch, finish_bound, kSummingBlock, op, squares);
}

void run(Tag, const TraceBoundBackward& op, const Launch& launch) {
  start(launch, differentiate_queries, warp_per_item(op.scores.count), op);
}

}  // namespace rhkh::cuda
