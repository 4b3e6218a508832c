#include "cpu/best_candidates.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const Topk& op, const Launch& launch) {
  ScoreStream(op.scores, op.adjustments, launch).each_block([&](ScoreStream::Block& block) {
    BestCandidates best(block, op.k, op.top_scores, op.top_ids);
    block.scan([&](auto... tile) { best.offer(tile...); });
    best.finish();
  });
}

}  // namespace rhkh::RHKH_ISA
