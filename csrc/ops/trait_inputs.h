// Compares the neighbourhoods of a query's entities with those of its best candidates.
#pragma once

#include "ops/fact_index.h"

namespace rhkh {

// Two entities of one fact make an edge each way, whose type is their two slots. An edge gives its
// start a trait: the type and the entity at its end, such as "lives in Oslo". The edges of one
// entity and type form a group, so the entities that hold a trait are the ends of one group.
struct TraitIndex {
  // `fact` is the only fact that makes the edge, or -2 if there are several.
  struct End {
    int32_t entity, fact;
  };
  struct Trait {
    int32_t group, entity, fact, holders;
  };

  int64_t num_slots;
  const int64_t* entity_groups;  // (entities + 1): an entity's groups, in order of type
  const int64_t* types;          // (groups): the start's slot × num_slots + the end's slot
  const int64_t* group_offsets;  // (groups + 1)
  const End* ends;               // (edges), in a fixed shuffled order within a group
  const int64_t* offsets;        // (entities + 1): an entity's traits
  const Trait* traits;           // (edges): the first of each type, then the second, and so on
};

// Each of a query's first `kMaxGiven` entities reads an equal part of `limit` traits, and a
// candidate reads `limit`. At most `sample` ends of a group are read. An entity's answers are the
// ends of its group whose type leads from the given entity's slot to the open one. The columns are:
//
//   0, 1   Each trait of a given entity is a rule: "whoever holds it has the candidate as an
//          answer". Its confidence is (other holders for which that is true) / (other holders + 5).
//          The columns are the largest confidence and the sum of the squared confidences.
//   2-4    The same with the divisor (other holders that have any answer + 3), and then the mean
//          confidence.
//   5, 6   A holder's likeness to the given entity is the sum of 3 / sqrt(holders) over the traits
//          that they share, divided by sqrt((the one's traits + 3) × (the other's traits + 3)).
//          The columns are the largest likeness of a holder that has the candidate as an answer,
//          and such holders' share of all the squared likenesses.
//   7-10   Each trait of the candidate is a rule too: "whoever holds it is an answer". Its
//          confidence is (the given entities' answers that hold it) / (holders + 4). The columns
//          are the largest confidence, the sum of the squared confidences, the sum of (the share of
//          answers that hold the trait) / sqrt(holders), and the share of traits that any answer
//          holds.
//   11     The number of edges between the candidate and the given entities.
//   12-14  For the candidate's traits that end at a neighbour of a given entity: the sums of
//          1 / sqrt(that neighbour's traits) and of its square, and their share of the traits.
//
// Each column x is given as log(1 + 30 x). An id of -1 gets zeros. A query's hidden fact makes no
// edge, but it still counts in the numbers of traits and holders that the columns are divided by.
struct TraitInputs {
  static constexpr int64_t kColumns = 15, kMaxGiven = 4;
  // A given entity reads this many neighbours for each trait that it may read.
  static constexpr int64_t kNeighbours = 8;

  TraitIndex index;
  Queries queries;
  int64_t limit, sample, width;
  const int64_t* ids;  // (queries, width)
  float* out;          // (queries, width, kColumns)
};
RHKH_CPU_KERNEL(TraitInputs)

}  // namespace rhkh
