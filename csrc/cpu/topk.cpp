#include "ops/topk.h"

#include "ops/survey.h"

namespace rhkh::RHKH_ISA {

void run(Tag tag, const Topk& op, const Launch& launch) {
  const auto& [excluded, shifted, shifts] = op.adjustments;
  const Adjustments kept{{}, shifted, shifts};
  run(tag, Survey{op.scores, {}, kept, excluded, op.k, nullptr, nullptr, op.top_scores, op.top_ids},
      launch);
}

}  // namespace rhkh::RHKH_ISA
