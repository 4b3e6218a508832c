#pragma once

#include "ops/links.h"

namespace rhkh {

// Walks `hops` facts out from each query's entities, never back to them or straight back through
// the same fact. Paths that end at one entity after the same slots join into one link, whose key
// is a hash of those slots. Passing an entity divides a path's strength by the root of its degree.
//
// Paths are extended in order of strength divided by degree, until the next fact would take the hop
// past `limit` positions. The first hop's links are left out of the result.
//
// The coarser key is a hash of the query's slot, the path's length and its last two slots.
//
// If `pooled`, a link's features are log(1 + 1000 S) / 3 and sqrt(S), each times the link's share
// of S, which is the total strength of its candidate's links. Otherwise they are the square root
// and the fourth root of the link's strength, as the weights of run format 2 expect.
struct PathEvidence {
  FactIndex index;
  Queries queries;
  int64_t hops, limit, longest;  // `longest` is the largest arity of a query
  bool pooled;
  Links links;  // with room for (hops - 1) * limit
};
RHKH_CPU_KERNEL(PathEvidence)

}  // namespace rhkh
