// Scores a few queries with one candidate to a lane. One query to a lane would leave most lanes
// idle.
#pragma once

#include "cpu/gemm.h"

namespace rhkh::RHKH_ISA {

constexpr int64_t kFewQueries = kLanes / 4;

// Adds `width` terms to each query's sum for up to kLanes rows of a table.
template <bool kWhole>
RHKH_INLINE void add_terms(const float* queries, int64_t count, const float* rows, int64_t height,
                           int64_t width, int64_t d, Vec* sums) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    square[i] = kWhole ? load(rows + i * d) : load(rows + lesser(i, height - 1) * d, width);
  }
  transpose(square);
  for (int64_t query = 0; query < count; ++query) {
    Vec sum = sums[query];
#pragma GCC unroll 16
    for (int k = 0; k < kLanes; ++k) {
      if (kWhole || k < width) sum += square[k] * queries[query * d + k];
    }
    sums[query] = sum;
  }
}

// Writes a vector of scores for each of `height` rows. They equal `multiply`'s, bit for bit.
inline void score_few(const float* queries, int64_t count, const float* rows, int64_t height,
                      int64_t d, float* scores, int64_t stride) {
  for (int64_t row = 0; row < height; row += kLanes, rows += kLanes * d) {
    const int64_t some = lesser(kLanes, height - row);
    Prefetcher ahead({rows + some * d, lesser(kLanes, height - row - some) * d},
                     divide_up(d, kLanes));
    Vec sums[kLanes] = {};
    for (int64_t k = 0; k < d; k += kLanes) {
      ahead.fetch_share();
      if (some == kLanes && k + kLanes <= d) {
        add_terms<true>(queries + k, count, rows + k, some, kLanes, d, sums);
      } else {
        add_terms<false>(queries + k, count, rows + k, some, lesser(kLanes, d - k), d, sums);
      }
    }
    transpose(sums);
    for (int64_t i = 0; i < some; ++i) store(scores + (row + i) * stride, sums[i]);
  }
}

}  // namespace rhkh::RHKH_ISA
