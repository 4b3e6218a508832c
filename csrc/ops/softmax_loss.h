#pragma once

#include "ops/target_scores.h"

namespace rhkh {

// Each query's cross-entropy over all candidates and, in the same pass, the gradients of the mean
// over the queries that are not padding. An answer of -1 is padding: its loss and gradient are 0.
// Inside a CUDA graph nobody checks the answers, so a kernel compares them and never indexes by
// one. A bias of -inf removes its candidate, from the smoothing too.
struct SoftmaxLoss {
  TargetScores scores;
  const int64_t* answers;  // (count)
  float smoothing;
  Precision precision;
  float* mean;                       // (1): of the losses of the queries that are not padding
  float* losses;                     // (count)
  float *grad_queries, *grad_table;  // both or neither
  float* grad_bias;                  // with them, if there is a bias
};
RHKH_KERNEL(SoftmaxLoss)

RHKH_INLINE bool is_removed(const float* bias, int64_t candidate) {
  return bias && bias[candidate] == -__builtin_huge_valf();
}

// `excess` is the log of the sum of exp(score - peak).
RHKH_INLINE float smoothed_loss(float peak, float excess, float answer_score, float mean_score,
                                float smoothing) {
  return excess + (1.0f - smoothing) * (peak - answer_score) + smoothing * (peak - mean_score);
}

}  // namespace rhkh
