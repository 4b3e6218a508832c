#include "cuda/segments.cuh"
#include "ops/bilinear.h"

namespace rhkh::cuda {

void run(Tag, const Bilinear& op, const Launch& launch) { scan_segments(op, launch); }

}  // namespace rhkh::cuda
