#pragma once

#include "ops/kernel.h"

namespace rhkh {

// scores[q, c] = queries[q] . table[c] + bias[c]. No kernel stores them all.
struct TargetScores {
  int64_t count, candidates, d;  // candidates >= 1, d >= 1
  const float* queries;          // (count, d)
  const float* table;            // (candidates, d)
  const float* bias;             // (candidates), optional
};

// Candidates to leave out, for each query: ids[offsets[q]:offsets[q + 1]], in any order, repeats
// allowed. Optional. Python has checked that offsets and ids are in range.
//
// On the CPU, optional `shifts` are added to those candidates' scores instead, and only a shift of
// -inf leaves one out.
struct Exclusions {
  const int64_t* offsets;  // (count + 1)
  const int64_t* ids;
  const float* shifts = nullptr;  // like ids
};

}  // namespace rhkh
