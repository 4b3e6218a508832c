// Evidence from the training facts whose value in an ordered column is near the query's.
#pragma once

#include "ops/links.h"

namespace rhkh {

// An axis is an ordered column, and a point is a value on an axis. A point's upper 32 bits are the
// axis. Its lower bits are 2i + 1 for `values[i]`, and 2i for a value that train lacks and that
// would come just before `values[i]`.
struct ValueIndex {
  static constexpr int64_t kScales = 4;
  static constexpr int64_t kMaxValues = 8;  // only a fact's first values are indexed or looked up

  struct Slot {
    int64_t axis, relation, column;  // the axis is -1 unless the slot is ordered
  };
  // A fact in the list of one of its entities, or of one of its slots.
  struct Entry {
    int32_t fact, slot;  // the slot is the entity's in that fact
  };

  int64_t num_entities;
  const int64_t* ranks;  // (entities): each entity's place in order of value, or -1
  const Slot* slots;
  int64_t num_values;
  const int64_t *values, *value_entities;  // train's distinct axis << 32 | rank, sorted
  const float* rates;                      // (axes, kScales): the inverse of each scale
  // Entity e has the list e, and slot s the list num_entities + s. Each is sorted by point.
  const int64_t *offsets, *points;
  const Entry* entries;
};

// A sighting is a candidate in a training fact at some distance, counted in training values. Its
// decay at a scale is 1 / (1 + (distance / scale)^2). Both ops make the same sightings.
//
// The given values share `limit` facts. Half of a value's share comes from the open slot's list,
// and half from the lists of the other given entities. A list is read on both sides of the value.
// If the fact has the list's entity or slot where the query has it, the candidate is in the open
// slot. Otherwise the candidates are the first kMaxCandidates entities whose slots have the open
// slot's axis, or no axis like it. The kinds of sighting are, from 0:
//
//   as in the query; elsewhere in the same relation; in the open column of another relation;
//   anywhere else; and from the open slot's list.
//
// If the open slot is ordered, the given entities also share kRead * limit of their facts. The
// kRelated of those that share most entities with the query are related facts, and the training
// values within kSpread of theirs are candidates. The kind is 2 if the fact has at most half of the
// given entities, plus 1 if its value is in another slot.
struct Nearness {
  static constexpr int64_t kMaxCandidates = 2, kRead = 4, kRelated = 24, kSpread = 10;
  static constexpr int64_t kKinds = 4;  // not counting the last, which shares no entity

  FactIndex index;
  ValueIndex values;
  Queries queries;
  int64_t limit;
};

// A sighting adds to three links, which go from a fine pattern to a coarse one:
//
//   the slots in the query and in the fact, and whether the fact's value is lower, equal or higher;
//   the slots in the query, and the kind;
//   the open slot alone, if the fact shares an entity with the query.
//
// The coarser keys have columns in place of slots, so relations share them. A link's features are
// log(1 + the sum of its sightings' decays), at a short scale and at the longest.
struct NearnessEvidence {
  static constexpr int64_t kLinks = 3;

  Nearness near;
  Links links;  // with room for kLinks links for every sighting
};
RHKH_CPU_KERNEL(NearnessEvidence)

// Gives more inputs of the combiner for each query's `width` candidates. An id of -1 gets zeros.
//
// An input is a sum of decays, and there is one for each scale. The first kKinds sums are over the
// candidate's sightings of each kind. The other two measure its activity: they are over its facts
// near the given values, and over those of them where it has the open slot.
//
// If the open slot is ordered, the first sums are over the related facts, and the activity is that
// of the given entities near the candidate.
struct NearnessInputs {
  static constexpr int64_t kColumns = (Nearness::kKinds + 2) * ValueIndex::kScales;
  static constexpr int64_t kActivity = 64;  // how many facts measure one candidate's activity

  Nearness near;
  int64_t width;
  const int64_t* ids;  // (queries, width)
  float* out;          // (queries, width, kColumns)
};
RHKH_CPU_KERNEL(NearnessInputs)

}  // namespace rhkh
