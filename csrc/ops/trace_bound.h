#pragma once

#include "ops/target_scores.h"

namespace rhkh {

// Takes the queries that are not padding, and the table's rows for their answers. The bound is the
// sum over the columns of the product of the two columns' norms, divided by the number of queries.
struct TraceBound {
  TargetScores scores;     // without a bias
  const int64_t* answers;  // (count); any that is no candidate counts as padding
  float* bound;            // (1)
  float* slopes;  // (2, d): an element's derivative is the element times its column's slope
};
RHKH_KERNEL(TraceBound)

struct TraceBoundBackward {
  TargetScores scores;
  const int64_t* answers;
  const float *slopes, *grad_bound;
  float *grad_queries, *grad_answers;  // (count, d): the latter for the answers' rows of the table
};
RHKH_KERNEL(TraceBoundBackward)

// Gives a column's term of the bound from its two sums of squares, and writes its slopes.
RHKH_INLINE float finish_column(const TraceBound& op, int64_t col, float query_squares,
                                float answer_squares, int64_t queries) {
  const float left = __builtin_sqrtf(query_squares), right = __builtin_sqrtf(answer_squares);
  const float share = 1.0f / greater(queries, 1);
  op.slopes[col] = left == 0.0f ? 0.0f : share * right / left;
  op.slopes[op.scores.d + col] = right == 0.0f ? 0.0f : share * left / right;
  return share * left * right;
}

// Writes the gradients of the columns `first`, `first + stride` and so on of one query.
RHKH_INLINE void differentiate_query(const TraceBoundBackward& op, int64_t query, int64_t first,
                                     int64_t stride) {
  const TargetScores& in = op.scores;
  const int64_t answer = op.answers[query];
  const bool is_query = in.is_candidate(answer);
  const float grad = *op.grad_bound;
  for (int64_t col = first; col < in.d; col += stride) {
    const int64_t at = query * in.d + col;
    op.grad_queries[at] = is_query ? grad * op.slopes[col] * in.queries[at] : 0.0f;
    op.grad_answers[at] =
        is_query ? grad * op.slopes[in.d + col] * in.table[answer * in.d + col] : 0.0f;
  }
}

}  // namespace rhkh
