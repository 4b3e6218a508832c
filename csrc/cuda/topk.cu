#include "cuda/stored_scores.cuh"

namespace rhkh::cuda {
namespace {

__global__ void __launch_bounds__(kBlockThreads, 2) select_rows(Topk op, StoredScores stored) {
  float* scores = stored.row();
  ListWalk<kBlockThreads> walk(op.scores, op.adjustments, stored.query());
  walk.shifts([&](int64_t id, float shift) { add_shift(scores[id], shift); });
  __syncthreads();
  walk.exclusions([&](int64_t id) { leave_out(scores[id]); });
  select_best(stored, op.k, walk.has_fault(), op.top_scores, op.top_ids);
}

}  // namespace

void run(Tag, const Topk& op, const Launch& launch) {
  store_scores(launch, op.scores, op.k, [&](const StoredScores& stored, const Grid& grid) {
    start(launch, select_rows, grid, op, stored);
  });
}

}  // namespace rhkh::cuda
