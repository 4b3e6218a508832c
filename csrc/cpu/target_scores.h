// Computes the float32 scores of a block of queries one chunk of candidates at a time, and hands
// each chunk to the calling kernel while it is still in cache.
#pragma once

#include "cpu/few_scores.h"
#include "cpu/gemm.h"
#include "cpu/parallel.h"
#include "ops/target_scores.h"

namespace rhkh::RHKH_ISA {

// Each query has a vector lane of its own, so no operation on scores crosses lanes.
constexpr int64_t kQueryBlock = 256;
constexpr int64_t kChunk = 192;  // candidates

// Scores are laid out with a row for each candidate.
inline void add_bias(const float* bias, int64_t rows, int64_t count, float* scores,
                     int64_t stride) {
  for (int64_t row = 0; row < rows; ++row, scores += stride) {
    const Vec shift = splat(bias[row]);
    for (int64_t lane = 0; lane < count; lane += kLanes)
      store(scores + lane, load(scores + lane) + shift);
  }
}

// An answer is shifted like its rivals, but never left out.
inline float shifted_score(float score, const Adjustments& adjustments, int64_t query,
                           int64_t answer) {
  const CandidateLists& lists = adjustments.shifted;
  if (!lists.offsets) return score;
  for (int64_t i = lists.offsets[query]; i < lists.offsets[query + 1]; ++i) {
    if (lists.ids[i] == answer) score += adjustments.shifts[i];
  }
  return score;
}

// Gives a size that makes the blocks nearly equal, and their number a multiple of `workers`.
inline int64_t block_size(int64_t count, int64_t workers) {
  return round_up(divide_up(count, round_up(divide_up(count, kQueryBlock), workers)), kLanes);
}

class ScoreStream {
 public:
  ScoreStream(const TargetScores& in, const Adjustments& adjustments, const Launch& launch)
      : in_(in),
        adjustments_(adjustments),
        threads_(launch.threads),
        block_(block_size(greater(in.count, 1), threads_)),
        workers_(lesser(threads_, divide_up(in.count, block_))),
        chunks_(divide_up(in.candidates, kChunk)),
        ahead_(in.count <= kLanes ? lesser(chunks_, kChunksAhead) : 1),
        queries_(launch, workers_, packed_size(Precision::kFloat32, in.d, block_)),
        scores_(launch, workers_, ahead_ * kChunk * padded(block_)),
        bucket_ends_(launch, workers_, chunks_ + 1),
        buckets_(launch, workers_, most_adjustments()),
        bucket_shifts_(launch, workers_, most_adjustments()) {}

  // A worker's view of queries [first, first + count).
  class Block {
   public:
    const int64_t first, count;
    Bits faults[kQueryBlock / kLanes] = {};

    int worker() const { return worker_; }
    bool is_finite(int64_t lane) const { return faults[lane / kLanes][lane % kLanes] == 0; }

    // Scores one candidate for the vector of queries at `lane`, with the same rounding as `scan`.
    Vec score(int64_t candidate, int64_t lane) const {
      Vec scores;
      const Right some{queries_.data + lane, kLanes, queries_.stride, Precision::kFloat32};
      multiply(rows(candidate, 1), some, {reinterpret_cast<float*>(&scores), kLanes});
      return stream_.in_.bias ? scores + stream_.in_.bias[candidate] : scores;
    }

    // Calls visit(lane, first candidate, rows, scores, stride) for each chunk and each vector of
    // queries, in the order of the candidates. Excluded scores are -inf.
    template <class Visit>
    void scan(const Visit& visit) {
      float* scores = stream_.scores_[worker_];
      const int64_t ahead = stream_.ahead_, size = kChunk * queries_.stride;
      ends_ = bucket_adjustments();
      for (int64_t chunk = 0; chunk < stream_.chunks_; ++chunk) {
        if (chunk % ahead == 0) {
          parallel_parts(lesser(ahead, stream_.chunks_ - chunk), lesser(ahead, stream_.threads_),
                         stream_.threads_, [&](int64_t begin, int64_t end, int64_t) {
                           for (int64_t i = begin; i < end; ++i)
                             multiply_out(chunk + i, scores + i * size);
                         });
        }
        float* own = scores + chunk % ahead * size;
        finish(chunk, own);
        for (int64_t lane = 0; lane < count; lane += kLanes) {
          visit(lane, chunk * kChunk, height_of(chunk), own + lane, queries_.stride);
        }
      }
    }

   private:
    friend class ScoreStream;

    Block(const ScoreStream& stream, int64_t begin, int64_t end, int worker)
        : first(begin), count(end - begin), stream_(stream), worker_(worker) {
      const int64_t d = stream.in_.d;
      const Matrix columns{stream.in_.queries + first * d, d, count, 1, d};
      queries_ = pack_right(Precision::kFloat32, columns, stream.queries_[worker]);
      queries_.cols = round_up(count, kLanes);
    }

    Left rows(int64_t start, int64_t height) const {
      const int64_t d = stream_.in_.d;
      return {stream_.in_.table + start * d, height, d, d, 1};
    }

    int64_t height_of(int64_t chunk) const {
      return greater(0, lesser(kChunk, stream_.in_.candidates - chunk * kChunk));
    }

    Upcoming after(int64_t chunk) const {
      const TargetScores& in = stream_.in_;
      return {in.table + (chunk * kChunk + height_of(chunk)) * in.d, height_of(chunk + 1) * in.d};
    }

    void multiply_out(int64_t chunk, float* scores) const {
      const TargetScores& in = stream_.in_;
      const Left table = rows(chunk * kChunk, height_of(chunk));
      if (in.count <= kFewQueries) {
        score_few(in.queries, count, table.data, table.rows, in.d, scores, queries_.stride);
      } else {
        multiply(table, queries_, {scores, queries_.stride}, after(chunk));
      }
    }

    // Adds the bias and the shifts to a chunk's products, and notes any that is not finite.
    void finish(int64_t chunk, float* scores) {
      const int64_t start = chunk * kChunk, height = height_of(chunk), stride = queries_.stride;
      if (const float* bias = stream_.in_.bias)
        add_bias(bias + start, height, count, scores, stride);
      for (int64_t lane = 0; lane < count; lane += kLanes) {
        Bits met{};  // x - x is 0, unless x is not finite
        for (int64_t row = 0; row < height; ++row) {
          const Vec score = load(scores + row * stride + lane);
          met |= (Bits)(score - score);
        }
        faults[lane / kLanes] |= met;
      }
      for (int64_t i = chunk ? ends_[chunk - 1] : 0; i < ends_[chunk]; ++i) {
        scores[stream_.buckets_[worker_][i]] += stream_.bucket_shifts_[worker_][i];
      }
    }

    // Calls body(lane, id, shift) for the block's adjustments. An exclusion is a shift of -inf.
    template <class Body>
    void each_adjustment(const Body& body) const {
      const auto walk = [&](const CandidateLists& lists, const float* shifts) {
        for (int64_t lane = 0; lists.offsets && lane < count; ++lane) {
          for (int64_t i = lists.offsets[first + lane]; i < lists.offsets[first + lane + 1]; ++i) {
            body(lane, lists.ids[i], shifts ? shifts[i] : -kInfinity);
          }
        }
      };
      walk(stream_.adjustments_.shifted, stream_.adjustments_.shifts);
      walk(stream_.adjustments_.excluded, nullptr);
    }

    // Sorts the block's adjustments by chunk, as places in the chunk's scores. Returns their ends.
    const int64_t* bucket_adjustments() const {
      int64_t* cursors = stream_.bucket_ends_[worker_];
      for (int64_t chunk = 0; chunk <= stream_.chunks_; ++chunk) cursors[chunk] = 0;
      each_adjustment([&](int64_t, int64_t id, float) { ++cursors[id / kChunk + 1]; });
      for (int64_t chunk = 0; chunk < stream_.chunks_; ++chunk)
        cursors[chunk + 1] += cursors[chunk];
      uint16_t* places = stream_.buckets_[worker_];
      float* shifts = stream_.bucket_shifts_[worker_];
      each_adjustment([&](int64_t lane, int64_t id, float shift) {
        const int64_t at = cursors[id / kChunk]++;
        places[at] = id % kChunk * queries_.stride + lane;
        shifts[at] = shift;
      });
      return cursors;
    }

    const ScoreStream& stream_;
    const int worker_;
    Right queries_;
    const int64_t* ends_ = nullptr;  // of each chunk's adjustments
  };

  int64_t workers() const { return workers_; }

  // Gives the largest number of items that the lists of one block have.
  int64_t most_items(const CandidateLists& lists) const {
    int64_t most = 0;
    for (int64_t first = 0; lists.offsets && first < in_.count; first += block_) {
      most = greater(most, lists.offsets[lesser(first + block_, in_.count)] - lists.offsets[first]);
    }
    return most;
  }

  template <class Body>
  void each_block(const Body& body) const {
    parallel_ranges(in_.count, block_, workers_, [&](int64_t begin, int64_t end, int worker) {
      Block block(*this, begin, end, worker);
      body(block);
    });
  }

 private:
  static_assert(kChunk * (kQueryBlock + 16) <= UINT16_MAX);

  // A single vector of queries makes only one block, so threads then share this many chunks
  // instead.
  static constexpr int64_t kChunksAhead = 20;

  int64_t most_adjustments() const {
    return most_items(adjustments_.excluded) + most_items(adjustments_.shifted);
  }

  const TargetScores in_;
  const Adjustments adjustments_;
  const int threads_;
  const int64_t block_, workers_, chunks_, ahead_;
  const Slices<> queries_, scores_;
  const Slices<int64_t> bucket_ends_;
  const Slices<uint16_t> buckets_;
  const Slices<> bucket_shifts_;
};

}  // namespace rhkh::RHKH_ISA
