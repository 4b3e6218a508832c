#pragma once

#include "ops/links.h"

namespace rhkh {

// Links each of a query's given (slot, entity) pairs to each of the usual answers of its slot, as
// far as there is room. The key is a hash of both pairs, and the coarser key a hash of the given
// slot and the answer's pair. The first feature is 1, and the second is 0.
struct PairEvidence {
  Queries queries;
  // Slot s has the usual answers usual[offsets[s]:offsets[s + 1]], most frequent first.
  const int64_t *offsets, *usual;
  Links links;
};
RHKH_CPU_KERNEL(PairEvidence)

}  // namespace rhkh
