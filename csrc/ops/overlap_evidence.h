#pragma once

#include "ops/fact_index.h"

namespace rhkh {

// How a candidate is tied to a query.
struct Pattern {
  int64_t key;     // a hash of both slots, and of where each query entity sits in the fact
  int64_t slot;    // the candidate's in the fact; -1 if the candidate is in the query itself
  int64_t shared;  // the fact's positions that hold a query entity
  int64_t known;   // 1 if the fact is the query itself, with the candidate for its answer
};

// For each query, reads the facts of its entities, rarest entity first, until the next fact would
// pass `limit` positions. Their other entities, and the query's own, are the candidates. A link
// joins one of a query's patterns to one of its candidates, and counts how often they met.
//
// Lists are in order of first appearance, query after query. Each has room for `room` items a
// query, which is at least `limit` plus the query's arity.
struct OverlapEvidence {
  FactIndex index;
  Queries queries;
  int64_t limit, room;
  int64_t* offsets;  // (3, count + 1): of each query's candidates, patterns and links
  int64_t* candidates;
  Pattern* patterns;
  int32_t *link_candidates, *link_patterns, *link_counts;
};
RHKH_CPU_KERNEL(OverlapEvidence)

}  // namespace rhkh
