#include "ops/rank.h"

#include "cpu/target_scores.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const Rank& op, const Launch& launch) {
  ScoreStream(op.scores, op.adjustments, launch).each_block([&](ScoreStream::Block& block) {
    constexpr int64_t kVectors = kQueryBlock / kLanes;
    Vec targets[kVectors] = {};
    Ints answers[kVectors] = {}, above[kVectors] = {}, level[kVectors] = {};
    for (int64_t lane = 0; lane < block.count; ++lane) {
      const int64_t v = lane / kLanes, i = lane % kLanes;
      answers[v][i] = greater(op.answers[block.first + lane], 0);
      const float score = block.score(answers[v][i], v * kLanes)[i];
      targets[v][i] = shifted_score(score, op.adjustments, block.first + lane, answers[v][i]);
    }

    block.scan([&](int64_t lane, int64_t first, int64_t rows, float* scores, int64_t stride) {
      const int64_t v = lane / kLanes;
      const Ints own = answers[v] - static_cast<int32_t>(first);
      for (int i = 0; i < kLanes; ++i) {  // an answer is not its own rival
        if (own[i] >= 0 && own[i] < rows) scores[own[i] * stride + i] = -kInfinity;
      }
      const Vec target = targets[v];
      Ints higher{}, equal{};
      for (int64_t row = 0; row < rows; ++row) {
        const Vec score = load(scores + row * stride);
        higher -= score > target;
        equal -= score == target;
      }
      above[v] += higher;
      level[v] += equal;
    });

    for (int64_t lane = 0; lane < block.count; ++lane) {
      const int64_t query = block.first + lane, v = lane / kLanes, i = lane % kLanes;
      op.best[query] = int64_t{1} + above[v][i];
      op.worst[query] = op.best[query] + level[v][i];
      if (!block.is_finite(lane)) op.best[query] = op.worst[query] = kNotFinite;
      if (op.answers[query] < 0) op.best[query] = op.worst[query] = 0;
    }
  });
}

}  // namespace rhkh::RHKH_ISA
