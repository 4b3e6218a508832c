// A block for each query finds each answer's two standings in its stored scores, then the k best.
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

RHKH_DEVICE void write(const Survey& op, int64_t answer, int side, const Standing& standing) {
  if (threadIdx.x > 0) return;
  int64_t* ranks = op.ranks + 2 * (2 * answer + side);
  float* levels = op.levels + 3 * (2 * answer + side);
  ranks[0] = op.answers.ids[answer] < 0 ? 0 : int64_t{1} + standing.above;
  ranks[1] = op.answers.ids[answer] < 0 ? 0 : int64_t{1} + standing.not_below;
  levels[0] = standing.score;
  levels[1] = standing.peak;
  levels[2] = standing.log_sum;
}

// Room for the score of each answer and of each exclusion.
struct Saved {
  float *answers, *excluded;
};

// Takes the answers and the excluded candidates out of the row, writes the standings of one side,
// and puts them back.
RHKH_DEVICE void find_standings(const Survey& op, const StoredScores& stored, int side, Walk& walk,
                                const Saved& saved, bool& has_fault) {
  const CandidateLists& excluded = op.adjustments.excluded;
  float* scores = stored.row();
  walk.each(op.answers, [&](int64_t id, int64_t i) { saved.answers[i] = scores[id]; }, true);
  walk.each(excluded, [&](int64_t id, int64_t i) { saved.excluded[i] = scores[id]; });
  __syncthreads();
  walk.each(op.answers, [&](int64_t id, int64_t) { leave_out(scores[id]); }, true);
  walk.exclusions([&](int64_t id) { leave_out(scores[id]); });
  __syncthreads();
  const auto [begin, end] = span_of(op.answers, stored.query());
  for (int64_t i = begin; i < end; ++i) {
    const float score = op.scores.is_candidate(op.answers.ids[i]) ? saved.answers[i] : -INFINITY;
    write(op, i, side, standing_of(score, stored, has_fault));
  }
  __syncthreads();
  walk.each(op.answers, [&](int64_t id, int64_t i) { scores[id] = saved.answers[i]; }, true);
  walk.each(excluded, [&](int64_t id, int64_t i) { scores[id] = saved.excluded[i]; });
  __syncthreads();
}

__global__ void __launch_bounds__(kBlockThreads, 2)
    survey_rows(Survey op, StoredScores stored, Saved saved) {
  const int64_t query = stored.query();
  float* scores = stored.row();
  Walk walk(op.scores, op.adjustments, query);
  bool has_fault = false;

  find_standings(op, stored, 1, walk, saved, has_fault);
  const auto [begin, end] = span_of(op.answers, query);
  if (op.adjustments.shifted.offsets) {
    walk.shifts([&](int64_t id, float shift) { add_shift(scores[id], shift); });
    __syncthreads();
    find_standings(op, stored, 0, walk, saved, has_fault);
  } else {
    for (int64_t i = begin + threadIdx.x; i < end; i += kBlockThreads) {
      for (int j = 0; j < 2; ++j) op.ranks[4 * i + j] = op.ranks[4 * i + 2 + j];
      for (int j = 0; j < 3; ++j) op.levels[6 * i + j] = op.levels[6 * i + 3 + j];
    }
  }

  walk.each(op.skipped, [&](int64_t id, int64_t) { leave_out(scores[id]); });
  const int faults = block_sum<int>(has_fault || walk.has_fault());
  for (int64_t i = 4 * begin; faults > 0 && threadIdx.x == 0 && i < 4 * end; ++i) {
    op.ranks[i] = kNotFinite;
  }
  if (op.k > 0) select_best(stored, op.k, false, op.top_scores, op.top_ids);
}

}  // namespace

void run(Tag, const Survey& op, const Launch& launch) {
  const Saved saved{launch.scratch<float>(op.answers.total),
                    launch.scratch<float>(op.adjustments.excluded.total)};
  store_scores(launch, op.scores, op.k, [&](const StoredScores& stored, const Grid& grid) {
    start(launch, survey_rows, grid, op, stored, saved);
  });
}

}  // namespace rhkh::cuda
