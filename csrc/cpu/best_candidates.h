// Keeps the best candidates of a block of queries while their scores stream past.
#pragma once

#include "cpu/target_scores.h"
#include "ops/topk.h"

namespace rhkh::RHKH_ISA {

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

// It fills the block's rows of the outputs of `Topk`. If k is 0, it does nothing.
class BestCandidates {
 public:
  BestCandidates(const ScoreStream::Block& block, int64_t k, float* scores, int64_t* ids)
      : block_(block), k_(k), scores_(scores + block.first * k), ids_(ids + block.first * k) {
    fill(scores_, block.count * k, -kInfinity);
    for (int64_t i = 0; i < block.count * k; ++i) ids_[i] = -1;
    fill(bars_, kQueryBlock, kInfinity);
    fill(bars_, block.count, -kInfinity);
  }

  // Takes the arguments that `ScoreStream::Block::scan` gives.
  void offer(int64_t lane, int64_t first, int64_t rows, const float* scores, int64_t stride) {
    for (int64_t row = 0; k_ && row < rows; ++row, scores += stride) {
      if (!any(load(scores) > load(bars_ + lane))) continue;
      for (int i = 0; i < kLanes; ++i) {
        if (!(scores[i] > bars_[lane + i])) continue;
        const Heap heap = heap_of(lane + i);
        heap.replace_worst(k_, scores[i], first + row);
        bars_[lane + i] = heap.scores[0];
      }
    }
  }

  void finish() const {
    for (int64_t lane = 0; k_ && lane < block_.count; ++lane) {
      heap_of(lane).sort(k_);
      if (!block_.is_finite(lane)) heap_of(lane).scores[0] = __builtin_nanf("");
    }
  }

 private:
  Heap heap_of(int64_t lane) const { return {scores_ + lane * k_, ids_ + lane * k_}; }

  const ScoreStream::Block& block_;
  const int64_t k_;
  float* scores_;
  int64_t* ids_;
  // A score must beat its query's bar. Ids arrive in rising order, so a tie never does.
  float bars_[kQueryBlock];
};

}  // namespace rhkh::RHKH_ISA
