#pragma once

#include "ops/kernel.h"

namespace rhkh {

// Each of `sources` has a list of ids for each row. Gives each row's distinct ids in order of first
// appearance, and for every item the place of its id among them.
struct MergeLists {
  int64_t sources, rows;
  const int64_t* offsets;  // (sources, rows + 1): into `ids`, rising throughout
  const int64_t* ids;
  int64_t* merged_offsets;   // (rows + 1)
  int64_t *merged, *places;  // each as long as `ids`
};
RHKH_CPU_KERNEL(MergeLists)

}  // namespace rhkh
