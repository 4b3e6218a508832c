#pragma once

#include "ops/rank.h"

namespace rhkh {

// Finds in one sweep all that ranking with probabilities needs.
//
// A query may have several answers. Their rivals are the candidates that are neither excluded nor
// among those answers. Each answer's standing among the rivals is found twice: by the shifted
// scores, and then by the scores without the shifts. The k best candidates go by the shifted
// scores, and leave out `skipped` in place of the excluded ones.
//
// On the CPU, the log-sum-exp is approximate, as cpu/survey.cpp explains.
// The rules for ties, padding and scores that are not finite are those of `Rank` and `Topk`.
struct Survey {
  TargetScores scores;
  CandidateLists answers;  // an id of -1 is no answer, and gets only the rivals' levels
  Adjustments adjustments;
  CandidateLists skipped;
  int64_t k;          // 0..candidates
  int64_t* ranks;     // (answers.total, 2, 2): the best and the worst rank
  float* levels;      // (answers.total, 2, 3): its score, and the rivals' largest and log-sum-exp
  float* top_scores;  // (count, k)
  int64_t* top_ids;   // (count, k)
};
RHKH_KERNEL(Survey)

}  // namespace rhkh
