// Counts exactly how many training facts hold some parts of the fact that a candidate would make.
#pragma once

#include "ops/fact_index.h"

namespace rhkh {

// A part of a fact is some of its (slot, entity) pairs. Its key is the sum of their `key_term`s,
// which is made positive by dropping the lowest bit. The keys are sorted, and those whose leading
// bits are b start at `starts[b]`.
struct PartIndex {
  struct Part {
    int64_t key, facts;
  };

  int64_t bits;
  const int64_t* starts;  // (2^bits + 1)
  const Part* parts;
};

// Each of a query's first `kMaxGiven` entities gives a candidate four numbers:
//
//   the facts that have both in their slots;
//   the facts that have the candidate and all the other given entities, and any entity in this
//   one's place;
//   the first number over (1 + the facts that have the given entity in its slot), times 30;
//   the first number over (1 + the facts that have the candidate in the open slot), times 30.
//
// Columns 0 to 3 are log(1 + x) of the least of each over the given entities, and columns 4 to 7 of
// the largest. Columns 8 and 9 are the shares of the given entities for which the first and the
// second number are above 0. An id of -1 gets zeros, and a query's hidden fact is not counted.
struct PartCounts {
  static constexpr int64_t kColumns = 10, kMaxGiven = 8;

  PartIndex index;
  Queries queries;
  int64_t width;
  const int64_t* ids;  // (queries, width)
  float* out;          // (queries, width, kColumns)
};
RHKH_CPU_KERNEL(PartCounts)

}  // namespace rhkh
