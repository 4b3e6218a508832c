// Runs an op that treats each column of each segment of rows by itself.
#pragma once

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {

struct VectorColumn {
  using Value = Vec;
  int64_t k, d;

  RHKH_INLINE Vec load(const float* matrix, int64_t row) const {
    return RHKH_ISA::load(matrix + row * d + k, d - k);
  }
  RHKH_INLINE void store(float* matrix, int64_t row, Vec x) const {
    RHKH_ISA::store(matrix + row * d + k, x, d - k);
  }
};

// The op's header defines scan(op, segment, column).
template <class Op>
void scan_segments(const Op& given, const Launch& launch) {
  const int64_t grain = rows_per_task(given.d);
  parallel_ranges(given.segments, grain, launch.threads, [&](int64_t begin, int64_t end, int) {
    const Op op = given;  // no store can alias a copy, so it stays in registers
    for (int64_t segment = begin; segment < end; ++segment) {
      for (int64_t k = 0; k < op.d; k += kLanes) scan(op, segment, VectorColumn{k, op.d});
    }
  });
}

}  // namespace rhkh::RHKH_ISA
