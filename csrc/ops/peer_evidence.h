#pragma once

#include "ops/links.h"

namespace rhkh {

// Each position of a training fact answers one query. Python guarantees the ids' ranges.
struct AnswerIndex {
  int64_t size;              // the number of positions
  const int64_t* entities;   // (size)
  const int64_t* asked;      // (size): the query that the position answers
  const int64_t* positions;  // (size): where the position stands within its fact
  // Query q is answered at the positions places[offsets[q]:offsets[q + 1]].
  const int64_t *offsets, *places;
};

// A peer differs from a query in one given entity, and shares an answer with it. Its likeness is
// shared³ / (the query's answers × the peer's answers²), where the shared answers are counted over
// the first `width` items of each list.
//
// Each of the `width` most similar peers adds its likeness to its answers, until `links.room`
// answers have been read. A link sums the peers that differ in the same given entity. Its key is a
// hash of the query's slot and that entity's place, and its features are log(1 + 100 sum) and the
// square root of the sum.
struct PeerEvidence {
  AnswerIndex index;
  Queries queries;              // a query's `key` is its number in the index, or -1
  const int64_t* fact_offsets;  // (facts + 1), to find a hidden fact
  int64_t width;
  Links links;
};
RHKH_CPU_KERNEL(PeerEvidence)

// Peers are sought for at most this many of a query's given entities.
constexpr int64_t kMaxPeerPositions = 16;

}  // namespace rhkh
