#pragma once

#include "ops/links.h"

namespace rhkh {

// Each position of a training fact answers one query. Python builds these in range.
struct AnswerIndex {
  int64_t size;              // the number of positions
  const int64_t* entities;   // (size)
  const int64_t* asked;      // (size): the query that the position answers
  const int64_t* positions;  // (size): where the position stands within its fact
  // Query q is answered at the positions places[offsets[q]:offsets[q + 1]].
  const int64_t *offsets, *places;
};

// A peer differs from a query in one given entity, and shares an answer with it. Its likeness is
// shared³ / (the query's answers × its own²), counted over the first `width` items of each list.
//
// The `width` likest peers each add their likeness to their answers, until `links.room` of those
// are read. A link sums the peers that differ in the same given entity, and its key is a hash of
// the query's slot and that entity's place. Its features are log(1 + 100 sum) and the sum's root.
struct PeerEvidence {
  AnswerIndex index;
  Queries queries;              // a query's `key` is its number in the index, or -1
  const int64_t* fact_offsets;  // (facts + 1), to find a hidden fact
  int64_t width;
  Links links;
};
RHKH_CPU_KERNEL(PeerEvidence)

// Of a longer query, only the first so many positions are varied.
constexpr int64_t kMaxPeerPositions = 16;

}  // namespace rhkh
