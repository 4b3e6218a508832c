#include "ops/topk.h"

#include "cpu/target_scores.h"

namespace rhkh::RHKH_ISA {
namespace {

// A query's row of the output, kept as a heap with the worst candidate at its root.
struct Heap {
  float* scores;
  int64_t* ids;

  void replace_worst(int64_t size, float score, int64_t id) const {
    int64_t at = 0;
    for (int64_t child = 1; child < size; at = child, child = 2 * at + 1) {
      if (child + 1 < size &&
          outranks(scores[child], ids[child], scores[child + 1], ids[child + 1])) {
        ++child;
      }
      if (!outranks(score, id, scores[child], ids[child])) break;
      scores[at] = scores[child];
      ids[at] = ids[child];
    }
    scores[at] = score;
    ids[at] = id;
  }

  void sort(int64_t size) const {
    while (--size > 0) {
      const float score = scores[size];
      const int64_t id = ids[size];
      scores[size] = scores[0];
      ids[size] = ids[0];
      replace_worst(size, score, id);
    }
  }
};

}  // namespace

void run(Tag, const Topk& op, const Launch& launch) {
  // Earlier on, the bars are so low that most vectors of scores would be needed exactly.
  const int64_t screen_from = 4 * kLanes * op.k;
  ScoreStream(op.scores, op.adjustments, launch, screen_from)
      .each_block([&](ScoreStream::Block& block) {
        const auto heap_of = [&](int64_t lane) {
          const int64_t start = (block.first + lane) * op.k;
          return Heap{op.top_scores + start, op.top_ids + start};
        };
        fill(heap_of(0).scores, block.count * op.k, -kInfinity);
        for (int64_t i = 0; i < block.count * op.k; ++i) heap_of(0).ids[i] = -1;
        float bars[kQueryBlock];  // what a score must beat; ids rise, so a tie never does
        fill(bars, kQueryBlock, kInfinity);
        fill(bars, block.count, -kInfinity);

        const auto offer = [&](int64_t lane, int64_t first, int64_t rows, const float* scores,
                               int64_t stride) {
          for (int64_t row = 0; row < rows; ++row, scores += stride) {
            if (!any(load(scores) > load(bars + lane))) continue;
            for (int i = 0; i < kLanes; ++i) {
              if (!(scores[i] > bars[lane + i])) continue;
              const Heap heap = heap_of(lane + i);
              heap.replace_worst(op.k, scores[i], first + row);
              bars[lane + i] = heap.scores[0];
            }
          }
        };
        block.scan(offer, bars);

        for (int64_t lane = 0; lane < block.count; ++lane) {
          heap_of(lane).sort(op.k);
          if (!block.is_finite(lane)) heap_of(lane).scores[0] = __builtin_nanf("");
        }
      });
}

}  // namespace rhkh::RHKH_ISA
