#include "ops/leave_one_out.h"

#include "cpu/segments.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const LeaveOneOut& op, const Launch& launch) { scan_segments(op, launch); }

}  // namespace rhkh::RHKH_ISA
