#pragma once

#include "ops/kernel.h"

namespace rhkh {

// Finds each id's place among the distinct ids, in sorted order. The kernel makes one result of its
// own: the distinct ids, as int64.
struct DistinctIds {
  int64_t count, total;
  const int64_t* ids;  // (count); Python checks that they are below `total`
  int64_t* places;     // (count)
};
RHKH_CPU_KERNEL(DistinctIds)

}  // namespace rhkh
