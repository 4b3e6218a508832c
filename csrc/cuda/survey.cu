// A block for each query finds the answer's two standings in its stored scores, then the k best.
#include <cfloat>

#include "cuda/stored_scores.cuh"
#include "ops/survey.h"

namespace rhkh::cuda {
namespace {

using Walk = ListWalk<kBlockThreads>;

struct Standing {
  int above, not_below;
  float score, peak, log_sum;
};

// Compares `score` with the whole row, in which the candidates that are no rivals are -inf.
RHKH_DEVICE Standing standing_of(float score, const StoredScores& stored, bool& has_fault) {
  int above = 0, not_below = 0;
  float peak = -FLT_MAX, mass = 0.0f;  // the mass is the sum of e^(rival - peak)
  for (int64_t chunk = 0; chunk < stored.width; chunk += kChunk) {
    const Share share(stored.row(), stored.width, chunk);
    const float earlier_peak = peak;
#pragma unroll
    for (int i = 0; i < kScoresPerThread; ++i) {
      const float rival = share.entry(chunk, i).score;
      above += rival > score;
      not_below += rival >= score;
      peak = fmaxf(peak, rival);
    }
    mass *= fast_exp(earlier_peak - peak);
#pragma unroll
    for (int i = 0; i < kScoresPerThread; ++i) mass += fast_exp(share.entry(chunk, i).score - peak);
  }
  has_fault |= mass != mass;
  const float row_peak = block_max(peak), row_mass = block_sum(mass * fast_exp(peak - row_peak));
  return {block_sum(above), block_sum(not_below), score, row_mass > 0.0f ? row_peak : -INFINITY,
          row_peak + logf(row_mass)};
}

// Takes the answer and the excluded candidates out of the row, finds the standing, and puts them
// back. `saved` has room for a score for each exclusion.
RHKH_DEVICE Standing find_standing(const Survey& op, const StoredScores& stored, Walk& walk,
                                   float* saved, bool& has_fault) {
  const CandidateLists& excluded = op.adjustments.excluded;
  const int64_t answer = op.answers[stored.query()];
  const bool moves_answer = op.scores.is_candidate(answer) && threadIdx.x == 0;
  float* scores = stored.row();
  const float score = op.scores.is_candidate(answer) ? scores[answer] : -INFINITY;
  walk.each(excluded, [&](int64_t id, int64_t i) { saved[i] = scores[id]; });
  __syncthreads();
  walk.exclusions([&](int64_t id) { leave_out(scores[id]); });
  if (moves_answer) leave_out(scores[answer]);
  __syncthreads();
  const Standing standing = standing_of(score, stored, has_fault);
  walk.each(excluded, [&](int64_t id, int64_t i) { scores[id] = saved[i]; });
  if (moves_answer) scores[answer] = score;
  __syncthreads();
  return standing;
}

RHKH_DEVICE void write(const Survey& op, int64_t query, int side, const Standing& standing) {
  if (threadIdx.x > 0) return;
  int64_t* ranks = op.ranks + 2 * (2 * query + side);
  float* levels = op.levels + 3 * (2 * query + side);
  ranks[0] = op.answers[query] < 0 ? 0 : int64_t{1} + standing.above;
  ranks[1] = op.answers[query] < 0 ? 0 : int64_t{1} + standing.not_below;
  levels[0] = standing.score;
  levels[1] = standing.peak;
  levels[2] = standing.log_sum;
}

__global__ void __launch_bounds__(kBlockThreads, 2)
    survey_rows(Survey op, StoredScores stored, float* saved) {
  const int64_t query = stored.query();
  float* scores = stored.row();
  Walk walk(op.scores, op.adjustments, query);
  bool has_fault = op.answers[query] != -1 && !op.scores.is_candidate(op.answers[query]);

  Standing standing = find_standing(op, stored, walk, saved, has_fault);
  write(op, query, 1, standing);
  if (op.adjustments.shifted.offsets) {
    walk.shifts([&](int64_t id, float shift) { add_shift(scores[id], shift); });
    __syncthreads();
    standing = find_standing(op, stored, walk, saved, has_fault);
  }
  write(op, query, 0, standing);

  walk.each(op.skipped, [&](int64_t id, int64_t) { leave_out(scores[id]); });
  const int faults = block_sum<int>(has_fault || walk.has_fault());
  if (faults > 0 && threadIdx.x == 0) {
    for (int i = 0; i < 4; ++i) op.ranks[4 * query + i] = kNotFinite;
  }
  if (op.k > 0) select_best(stored, op.k, false, op.top_scores, op.top_ids);
}

}  // namespace

void run(Tag, const Survey& op, const Launch& launch) {
  float* saved = launch.scratch<float>(op.adjustments.excluded.total);
  store_scores(launch, op.scores, op.k, [&](const StoredScores& stored, const Grid& grid) {
    start(launch, survey_rows, grid, op, stored, saved);
  });
}

}  // namespace rhkh::cuda
