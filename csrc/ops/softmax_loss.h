#pragma once

#include "ops/target_scores.h"

namespace rhkh {

// Each query's cross-entropy over all candidates and, in the same pass, the gradients of the mean
// over the queries that are not padding. An answer of -1 is padding: its loss and gradient are 0.
// Inside a CUDA graph nobody checks the answers, so a kernel compares them and never indexes by
// one.
struct SoftmaxLoss {
  TargetScores scores;
  const int64_t* answers;  // (count)
  float smoothing;
  Precision precision;
  float* losses;                     // (count)
  float *grad_queries, *grad_table;  // both or neither
  float* grad_bias;                  // with them, if there is a bias
};
RHKH_KERNEL(SoftmaxLoss)

// `excess` is the log of the sum of exp(score - peak).
RHKH_INLINE float smoothed_loss(float peak, float excess, float answer_score, float mean_score,
                                float smoothing) {
  const float loss = excess + (1.0f - smoothing) * (peak - answer_score);
  // A bias of -inf makes the mean infinite, which only smoothing should notice.
  return smoothing == 0.0f ? loss : loss + smoothing * (peak - mean_score);
}

}  // namespace rhkh
