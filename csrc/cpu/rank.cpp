#include "ops/survey.h"

namespace rhkh::RHKH_ISA {

void run(Tag tag, const Rank& op, const Launch& launch) {
  int64_t* ranks = launch.scratch<int64_t>(4 * op.scores.count);
  int64_t* offsets = launch.scratch<int64_t>(op.scores.count + 1);
  for (int64_t query = 0; query <= op.scores.count; ++query) offsets[query] = query;
  const CandidateLists answers{offsets, op.answers, op.scores.count};
  run(tag, Survey{op.scores, answers, op.adjustments, {}, 0, ranks, nullptr, nullptr, nullptr},
      launch);
  for (int64_t query = 0; query < op.scores.count; ++query) {
    const bool is_padding = op.answers[query] < 0;
    op.best[query] = is_padding ? 0 : ranks[4 * query];
    op.worst[query] = is_padding ? 0 : ranks[4 * query + 1];
  }
}

}  // namespace rhkh::RHKH_ISA
