#pragma once

#include "ops/links.h"

namespace rhkh {

// For each query, reads the facts of its entities, rarest entity first, until the next fact would
// take the total past `limit` positions. All the entities of those facts and of the query are
// candidates.
//
// A candidate's pattern is the query's slot, the candidate's slot in the fact, and the slots that
// the query's entities have there. The coarser pattern is the two arities, the number of shared
// entities, and whether the relation and the slot are the query's. A link's features are 1 and the
// logarithm of how often its candidate has its pattern.
struct OverlapEvidence {
  FactIndex index;
  Queries queries;
  const int64_t *slot_relations, *slot_arities;  // (slots)
  int64_t limit;
  Links links;  // with room for `limit` plus the query's arity
};
RHKH_CPU_KERNEL(OverlapEvidence)

}  // namespace rhkh
