#pragma once

#include "ops/fact_index.h"

namespace rhkh {

// Lists the messages that each receiver gets from up to `fanout` of its facts, as a plan for
// RhnnAggregate whose entries are (sender, slot).
//
// The facts are consecutive in the receiver's list, from a random start and wrapping round. Hidden
// facts among them send nothing. Weights hold both degrees, and make up for the facts not drawn.
// A receiver's messages are sorted by slot % kSlotGroups, so that neighbours can share a product.
//
// The kernel makes two results of its own: the plan's indices (entries, 2) and weights (entries).
struct SampleMessages {
  FactIndex index;
  int64_t count, fanout, num_hidden;
  const int64_t* receivers;  // (count), checked by Python
  const int64_t* draws;      // (count), not negative: the start is this modulo the degree
  const int64_t* hidden;     // (num_hidden)
  int64_t* offsets;          // (count + 1)
};
RHKH_CPU_KERNEL(SampleMessages)

constexpr int64_t kSlotGroups = 128;

}  // namespace rhkh
