#pragma once

#include "ops/kernel.h"

namespace rhkh {

// scores[q, c] = queries[q] . table[c] + bias[c]. No kernel stores them all.
struct TargetScores {
  int64_t count, candidates, d;  // candidates >= 1, d >= 1
  const float* queries;          // (count, d)
  const float* table;            // (candidates, d)
  const float* bias;             // (candidates), optional

  RHKH_INLINE bool is_candidate(int64_t id) const { return id >= 0 && id < candidates; }
};

// Query q's list of candidates is ids[offsets[q]:offsets[q + 1]], in any order.
struct CandidateLists {
  const int64_t* offsets;  // (count + 1), or null if every list is empty
  const int64_t* ids;      // (total)
  int64_t total;
};

// Changes to single scores. Python checks them before a CPU kernel runs. A CUDA kernel checks them
// itself, which saves waiting for the device, and treats a fault like a score that is not finite.
struct Adjustments {
  CandidateLists excluded;  // these are left out; an id may repeat
  CandidateLists shifted;   // these have their shift added; ids are distinct within a list
  const float* shifts;      // (shifted.total), finite
};

}  // namespace rhkh
