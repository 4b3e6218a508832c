// A source of evidence gives links. These ops turn the links of all sources into scores.
#pragma once

#include "ops/fact_index.h"

namespace rhkh {

// A link is one way in which a query reaches a candidate. Its two keys are hashes of its exact
// pattern and of a coarser one, which speaks for patterns that are rare.
struct Link {
  int32_t candidate;
  uint32_t keys[2];
  float features[2];
};

// Query q has the links items[starts[q]:starts[q] + sizes[q]]. The lists lie in no fixed order.
struct Links {
  int64_t room;  // the most links of one query; `items` has that many for every query
  int64_t *starts, *sizes;
  Link* items;
};

// A hash table with a power of two of rows. A row has a weight for each feature.
struct Weights {
  float* rows;
  uint32_t mask;
  // Only fitting has these. A row has Adagrad's two sums of squares, and then room for a gradient.
  float* state;

  RHKH_INLINE float* row(uint32_t key) const { return rows + 2 * int64_t{key & mask}; }
};

struct Source {
  Links links;
  Weights tables[2];  // one for each of a link's keys

  // Gives what a link adds to its candidate's score.
  RHKH_INLINE double term(const Link& link) const {
    const float *exact = tables[0].row(link.keys[0]), *coarse = tables[1].row(link.keys[1]);
    return double{exact[0] + coarse[0]} * link.features[0] +
           double{exact[1] + coarse[1]} * link.features[1];
  }
};

struct Sources {
  static constexpr int kMax = 8;
  int64_t count, queries;
  Source list[kMax];
};

// Lists each query's distinct candidates in order of appearance, with the sum over the sources of
// beta times the candidate's terms. The outputs have room for one item for each link.
struct SumLinks {
  Sources sources;
  const double* betas;  // (sources)
  int64_t* offsets;     // (queries + 1)
  int64_t* ids;
  float* sums;
};
RHKH_CPU_KERNEL(SumLinks)

// Takes one step of Adagrad on each query's cross-entropy over all entities but its other known
// answers. A source's logits are the log of the prior, plus its own terms and those of the sources
// before it. The prior is an entity's count in the slot plus a floor, less the query's own fact.
struct FitLinks {
  Sources sources;
  Queries queries;
  RoleCounts roles;
  const double *floors, *totals;         // (queries): the prior's floor, and its sum
  const int64_t *known_offsets, *known;  // each query's known answers
  float rate, negligible;                // a candidate with a smaller error teaches nothing
};
RHKH_CPU_KERNEL(FitLinks)

// Gives the combiner's inputs for each query's `width` candidates. An id of -1 gets zeros.
//
// Each source has four: the sum of its terms, its largest term above 0, its number of links, and
// the sum of their second features. Then come the candidate's count in the slot, its degree, its
// number of places in the query, and the largest and the mean affinity of its other slots.
//
// The affinity of slot s is the share of the other entities in s that also fill the query's slot.
// A query that hides its own fact does not count that fact.
struct DescribeCandidates {
  static constexpr int64_t kBySource = 4, kOthers = 5;
  static constexpr int64_t kMaxSlots = 16;  // only an entity's most frequent slots have affinities

  Sources sources;
  Queries queries;
  RoleCounts roles;
  const int64_t* degrees;  // (entities)
  // A hash table: the row pair_hash(s, t) counts the entities that fill both slots, and t may be s.
  const int32_t* together;
  uint64_t together_mask;
  int64_t width;
  const int64_t* ids;  // (queries, width)
  float* out;          // (queries, width, kBySource * sources + kOthers)
};
RHKH_CPU_KERNEL(DescribeCandidates)

}  // namespace rhkh
