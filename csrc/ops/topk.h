#pragma once

#include "ops/target_scores.h"

namespace rhkh {

// Each query's k best candidates, best first, ties by id. Where fewer than k are left, the row ends
// in (-inf, -1). A query with a NaN or infinite score gets NaN as its first score.
struct Topk {
  TargetScores scores;
  Adjustments adjustments;
  int64_t k;          // 1..candidates
  float* top_scores;  // (count, k)
  int64_t* top_ids;   // (count, k)
};
RHKH_KERNEL(Topk)

RHKH_INLINE bool outranks(float score, int64_t id, float other_score, int64_t other_id) {
  return score > other_score || (score == other_score && id < other_id);
}

}  // namespace rhkh
