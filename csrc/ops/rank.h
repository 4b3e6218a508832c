#pragma once

#include "ops/target_scores.h"

namespace rhkh {

// Each answer's best and worst rank among ties, from 1, by float32 scores. The answer's score
// comes from the same arithmetic as its rivals', and it is never excluded. Padding (-1) gets
// rank 0; a query with a NaN or infinite score gets kNotFinite.
struct Rank {
  TargetScores scores;
  const int64_t* answers;  // (count), checked like the adjustments
  Adjustments adjustments;
  int64_t *best, *worst;  // (count)
};
RHKH_KERNEL(Rank)

constexpr int64_t kNotFinite = -1;

}  // namespace rhkh
