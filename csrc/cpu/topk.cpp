#include "cpu/best_candidates.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const Topk& op, const Launch& launch) {
  // Earlier on, the bars are so low that most vectors of scores would be needed exactly.
  const int64_t screen_from = 4 * kLanes * op.k;
  ScoreStream(op.scores, op.adjustments, launch, screen_from)
      .each_block([&](ScoreStream::Block& block) {
        BestCandidates best(block, op.k, op.top_scores, op.top_ids);
        block.scan([&](auto... tile) { best.offer(tile...); }, best.bars());
        best.finish();
      });
}

}  // namespace rhkh::RHKH_ISA
