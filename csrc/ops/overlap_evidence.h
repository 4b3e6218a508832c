#pragma once

#include "ops/kernel.h"

namespace rhkh {

// The training facts, and for each entity the ones that hold it. Python builds these in range.
struct FactIndex {
  const int64_t* offsets;         // (facts + 1): a fact's positions
  const int64_t* entities;        // (positions)
  const int64_t* slots;           // (positions)
  const int64_t* member_offsets;  // (entities + 1)
  const int64_t* members;         // entity e is in members[member_offsets[e]:member_offsets[e + 1]]
};

// A query is given[begin:end] without position `open`. It does not see fact `hidden`.
struct OpenFact {
  int64_t begin, end, open, slot, hidden;
};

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
  int64_t count, limit, room;
  const int64_t* given;
  const OpenFact* queries;  // (count)
  int64_t* offsets;         // (3, count + 1): of each query's candidates, patterns and links
  int64_t* candidates;
  Pattern* patterns;
  int32_t *link_candidates, *link_patterns, *link_counts;
};
RHKH_CPU_KERNEL(OverlapEvidence)

// SplitMix64's public-domain finaliser.
RHKH_INLINE uint64_t scramble64(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

}  // namespace rhkh
