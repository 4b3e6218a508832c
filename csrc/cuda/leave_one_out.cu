#include "cuda/warp.cuh"
#include "ops/leave_one_out.h"

namespace rhkh::cuda {
namespace {

struct Column {
  int64_t index, d;

  RHKH_INLINE float load(const float* x, int64_t row) const { return x[row * d + index]; }
  RHKH_INLINE void store(float* x, int64_t row, float value) const { x[row * d + index] = value; }
};

__global__ void scan_segments(LeaveOneOut op) {
  const int64_t item = thread_in_grid();
  if (item < op.segments * op.d) leave_one_out<float>(op, item / op.d, Column{item % op.d, op.d});
}

}  // namespace

void run(Tag, const LeaveOneOut& op, const Launch& launch) {
  start(launch, scan_segments, thread_per_item(op.segments * op.d), op);
}

}  // namespace rhkh::cuda
