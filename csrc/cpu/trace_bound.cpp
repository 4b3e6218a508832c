#include "ops/trace_bound.h"

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const TraceBound& op, const Launch& launch) {
  const TargetScores& in = op.scores;
  double* squares = launch.scratch<double>(2 * in.d);
  for (int64_t i = 0; i < 2 * in.d; ++i) squares[i] = 0;
  int64_t queries = 0;
  for (int64_t query = 0; query < in.count; ++query) {
    if (!in.is_candidate(op.answers[query])) continue;
    ++queries;
    const float *left = in.queries + query * in.d, *right = in.table + op.answers[query] * in.d;
    for (int64_t col = 0; col < in.d; ++col) {
      squares[col] += left[col] * left[col];
      squares[in.d + col] += right[col] * right[col];
    }
  }
  double bound = 0;
  for (int64_t col = 0; col < in.d; ++col) {
    bound += finish_column(op, col, squares[col], squares[in.d + col], queries);
  }
  *op.bound = bound;
}

void run(Tag, const TraceBoundBackward& op, const Launch& launch) {
  parallel_ranges(op.scores.count, rows_per_task(op.scores.d), launch.threads,
                  [&](int64_t begin, int64_t end, int) {
                    for (int64_t i = begin; i < end; ++i) differentiate_query(op, i, 0, 1);
                  });
}

}  // namespace rhkh::RHKH_ISA
