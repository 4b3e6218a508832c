#include "ops/bilinear.h"

#include "cpu/segments.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const Bilinear& op, const Launch& launch) { scan_segments(op, launch); }

}  // namespace rhkh::RHKH_ISA
