#pragma once

#include "ops/kernel.h"

namespace rhkh {

// Regroups the entries of a plan (see RhnnAggregate) by their keys, keeping their order. An entry
// of `row` moves to the row `key`, with the indices (other, row).
struct TransposePlan {
  int64_t rows, entries, num_keys;
  const int64_t* offsets;        // (rows + 1)
  const int32_t *keys, *others;  // (entries); Python checks that the keys are below num_keys
  const float* weights;          // (entries)
  int64_t* out_offsets;          // (num_keys + 1)
  int32_t* out_indices;          // (entries, 2)
  float* out_weights;            // (entries)
};
RHKH_CPU_KERNEL(TransposePlan)

}  // namespace rhkh
