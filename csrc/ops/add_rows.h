#pragma once

#include "ops/kernel.h"

namespace rhkh {

// table = base, then table[ids[i]] += values[i], in an order that the ids alone decide. An id that
// is no row of the table is skipped.
struct AddRows {
  int64_t count, rows, d;
  const int64_t* ids;   // (count)
  const float* values;  // (count, d)
  const float* base;    // (rows, d), or null for zeros
  float* table;         // (rows, d)
};
RHKH_KERNEL(AddRows)

}  // namespace rhkh
