// Indexes for the kernels that walk from a query into the training facts.
#pragma once

#include "ops/kernel.h"

namespace rhkh {

// Lists the training facts, and each entity's facts. Python guarantees that the ids are in range.
struct FactIndex {
  const int64_t* offsets;         // (facts + 1): a fact's positions
  const int64_t* entities;        // (positions)
  const int64_t* slots;           // (positions)
  const int64_t* member_offsets;  // (entities + 1)
  const int64_t* members;         // entity e is in members[member_offsets[e]:member_offsets[e + 1]]

  RHKH_INLINE int64_t degree(int64_t entity) const {
    return member_offsets[entity + 1] - member_offsets[entity];
  }
};

// A query is the pairs [begin, end) with the one at `open` left open. It does not see the fact
// `hidden`. Its key is the sum of its pairs' `key_term`s.
struct Query {
  int64_t begin, end, open, slot, hidden, key;
};

struct Queries {
  int64_t count;
  const int64_t *entities, *roles, *slots;  // (pairs)
  const Query* list;                        // (count)
};

// Says how often each entity fills each slot. Entity e has the items [offsets[e], offsets[e + 1]),
// with its most frequent slot first.
struct RoleCounts {
  const int64_t *offsets, *slots, *counts;

  RHKH_INLINE int64_t count(int64_t entity, int64_t slot) const {
    int64_t found = 0;  // with no branch, so that the compiler vectorises the loop
    for (int64_t i = offsets[entity]; i < offsets[entity + 1]; ++i) {
      found += counts[i] & -int64_t{slots[i] == slot};
    }
    return found;
  }
};

// SplitMix64's public-domain finaliser.
RHKH_INLINE uint64_t splitmix64(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// The entity of an open position is -1.
RHKH_INLINE uint64_t pair_hash(int64_t slot, int64_t entity) {
  return splitmix64((static_cast<uint64_t>(slot) << 32) + entity + 1);
}

// Hashes a pair for a sum. `key_terms` in graph/queries.py explains the offset.
RHKH_INLINE uint64_t key_term(int64_t slot, int64_t entity) {
  return pair_hash(slot + 0x9E3779B9, entity);
}

}  // namespace rhkh
