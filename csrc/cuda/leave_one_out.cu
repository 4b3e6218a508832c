#include "cuda/segments.cuh"
#include "ops/leave_one_out.h"

namespace rhkh::cuda {

void run(Tag, const LeaveOneOut& op, const Launch& launch) { scan_segments(op, launch); }

}  // namespace rhkh::cuda
