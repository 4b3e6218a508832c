#include "ops/leave_one_out.h"

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

struct VectorColumn {
  int64_t k, d;

  RHKH_INLINE Vec load(const float* matrix, int64_t row) const {
    return RHKH_ISA::load(matrix + row * d + k, d - k);
  }
  RHKH_INLINE void store(float* matrix, int64_t row, Vec x) const {
    RHKH_ISA::store(matrix + row * d + k, x, d - k);
  }
};

}  // namespace

void run(Tag, const LeaveOneOut& given, const Launch& launch) {
  const int64_t grain = rows_per_task(given.d);
  parallel_ranges(given.segments, grain, launch.threads, [&](int64_t begin, int64_t end, int) {
    const LeaveOneOut op = given;  // no store can alias a copy, so it stays in registers
    for (int64_t segment = begin; segment < end; ++segment) {
      for (int64_t k = 0; k < op.d; k += kLanes)
        leave_one_out<Vec>(op, segment, VectorColumn{k, op.d});
    }
  });
}

}  // namespace rhkh::RHKH_ISA
