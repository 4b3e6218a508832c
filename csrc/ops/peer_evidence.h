#pragma once

#include "ops/fact_index.h"

namespace rhkh {

// Each position of a training fact answers one query. Python builds these in range.
struct AnswerIndex {
  const int64_t* entities;  // (positions)
  const int64_t* asked;     // (positions): the query that it answers
  const int64_t*
      offsets;  // (queries + 1): query q is answered at places[offsets[q]:offsets[q + 1]]
  const int64_t* places;
};

// A peer differs from a query in one given entity, and shares an answer with it. Its likeness is
// shared³ / (the query's answers × its own²), counted over the first `width` items of each list.
//
// The `width` likest peers each add their likeness to their answers, until `links.room` of those
// are read. A link's key is the position at which its peers differ.
struct PeerEvidence {
  AnswerIndex index;
  int64_t count, width;
  const OpenFact* queries;  // (count); `key` is the query's number in the index, or -1
  Links links;
};
RHKH_CPU_KERNEL(PeerEvidence)

// Of a longer query, only the first so many positions are varied.
constexpr int64_t kMaxPeerPositions = 16;

}  // namespace rhkh
