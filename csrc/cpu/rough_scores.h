// Estimates scores by 16-bit integer products, which run twice as fast as float32 ones, and bounds
// the error. A kernel then needs the float32 score only where that bound leaves a result in doubt.
#pragma once

#include "cpu/gemm.h"
#include "cpu/parallel.h"
#include "ops/target_scores.h"

namespace rhkh::RHKH_ISA {

// Gives the float32 score that defines every rank. Equal rows get equal scores.
inline float exact_score(const TargetScores& in, int64_t query, int64_t id) {
  const float *a = in.queries + query * in.d, *b = in.table + id * in.d;
  Vec sum{};
  for (int64_t i = 0; i < in.d; i += kLanes) sum += load(a + i, in.d - i) * load(b + i, in.d - i);
  return sum_lanes(sum) + (in.bias ? in.bias[id] : 0);
}

// Holds one span of the table at a time, so that its memory does not grow with the table.
class RoughScores {
 public:
  static constexpr int64_t kSpan = 32768;

  // If no result depends on whether a score is rough, `may_be_exact` lets a few queries do without.
  RoughScores(const TargetScores& in, const Launch& launch, bool may_be_exact)
      : in_(in),
        is_few_(may_be_exact && in.count <= 4),
        threads_(launch.threads),
        words_(divide_up(in.d, 2)),
        room_(round_up(lesser(in.candidates, kSpan), kPanel)),
        queries_(launch.scratch<Word>(in.count * words_)),
        panels_(launch.scratch<Word>(is_exact() ? 0 : room_ * words_)),
        few_scores_(launch.scratch<float>(is_few_ ? in.count * room_ : 0)),
        query_lengths_(launch.scratch<float>(in.count)),
        lengths_(launch.scratch<float>(room_)),
        biases_(launch.scratch<float>(room_)),
        unpacked_(launch, threads_, kPanel * words_) {
    parallel_ranges(in.count, rows_per_task(in.d), threads_, [&](int64_t begin, int64_t end, int) {
      for (int64_t query = begin; query < end; ++query) {
        query_lengths_[query] = quantise(in.queries + query * in.d, queries_ + query * words_);
      }
    });
  }

  // The distance between rows of scores, which is the same for every span.
  int64_t stride() const { return padded(room_); }

  // The current span is the candidates [first, end). Its rows of scores are filled up to `width`
  // with -inf.
  int64_t first() const { return first_; }
  int64_t end() const { return lesser(first_ + kSpan, in_.candidates); }
  int64_t width() const { return round_up(end() - first_, kPanel); }

  void load_span(int64_t first) {
    first_ = first;
    if (is_few_) score_few();
    if (is_exact()) return;
    parallel_ranges(width(), 8 * kPanel, threads_, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t place = begin; place < end; place += kPanel) pack(place, unpacked_[worker]);
    });
    longest_ = largest_size(lengths_, end() - first);
    largest_bias_ = largest_size(biases_, end() - first);
  }

  // Bounds the distance from a query's rough scores to its exact ones. It is infinite if the rough
  // scores are of no use, which is so wherever an exact score might not be finite.
  float error(int64_t query) const {
    const float d = in_.d, largest = query_lengths_[query] * longest_;
    if (is_exact() || !(largest + largest_bias_ < 1e30f)) return kInfinity;
    // Rounding to integers moves a vector by at most `moved` of its length. The other terms cover
    // float32's own rounding and underflow.
    const float moved = 0.51f * __builtin_sqrtf(d) / kLength;
    return largest * (moved * (2 + moved) + (d + 8) * 0x1p-23f) + largest_bias_ * 0x1p-21f + 1e-30f;
  }

  // Writes a row of rough scores for each of the queries [begin, end).
  void score(int64_t begin, int64_t end, float* rows) const {
    const int64_t size = kPanel * words_, width = this->width(), stride = this->stride();
    const Left queries{queries_ + begin * words_, end - begin, words_, words_, 1};
    for (int64_t place = 0; !is_exact() && place < width; place += kPanel) {
      const Word* panel = panels_ + place * words_;
      multiply_integers(queries, panel, {rows + place, stride},
                        {panel + size, place + kPanel < width ? size : 0});
      for (int64_t query = begin; query < end; ++query) {
        const float unit = query_lengths_[query] * (1 / (kLength * kLength));
        float* row = rows + (query - begin) * stride;
        RHKH_UNROLL
        for (int64_t i = place; i < place + kPanel; i += kLanes) {
          const Vec sum = __builtin_convertvector((Ints)load(row + i), Vec);
          store(row + i, sum * unit * load(lengths_ + i) + load(biases_ + i));
        }
      }
    }
  }

  // Writes a query's row of exact scores, and says whether they are all finite.
  bool score_exactly(int64_t query, float* row) const {
    const int64_t count = end() - first_;
    if (is_few_) __builtin_memcpy(row, few_scores_ + query * room_, count * sizeof(float));
    for (int64_t i = 0; !is_few_ && i < count; ++i) row[i] = exact_score(in_, query, first_ + i);
    fill(row + count, width() - count, -kInfinity);
    return largest_size(row, count) < kInfinity;
  }

 private:
  // Every vector is scaled to this length, so no element overflows 16 bits and no sum 32.
  static constexpr float kLength = 32000;

  // With few queries or few candidates, exact scores cost less than converting the table.
  bool is_exact() const { return is_few_ || in_.candidates <= 256; }

  // So few queries cannot keep the threads busy, so the threads share the candidates.
  void score_few() const {
    parallel_ranges(end() - first_, 1024, threads_, [&](int64_t begin, int64_t end, int) {
      for (int64_t place = begin; place < end; ++place) {
        for (int64_t query = 0; query < in_.count; ++query) {
          few_scores_[query * room_ + place] = exact_score(in_, query, first_ + place);
        }
      }
    });
  }

  // Writes a row as pairs of integers, and gives its length.
  float quantise(const float* row, Word* out) const {
    const int64_t d = in_.d, words = words_;
    Vec squares{};
    for (int64_t i = 0; i < d; i += kLanes) squares += load(row + i, d - i) * load(row + i, d - i);
    const float length = __builtin_sqrtf(sum_lanes(squares)) + 1e-15f;  // squares may underflow
    const float scale = kLength / length;
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const auto rounded = [&](int64_t i, int64_t end) {
      return (Bits)(load(row + i, end - i) * scale + 0x1.8p23f);
    };
    for (int64_t i = 0; i < words; i += kLanes) {
      store(out + i, (Vec)((rounded(i, words) & 0xffff) | rounded(words + i, d) << 16), words - i);
    }
    return length;
  }

  // A panel has a row for each word, and a column for each of its candidates.
  void pack(int64_t place, Word* rows) const {
    for (int64_t i = place; i < place + kPanel; ++i) {
      const int64_t id = lesser(first_ + i, in_.candidates - 1);
      const int64_t ahead = lesser(id + 8, in_.candidates - 1);
      Prefetcher({in_.table + ahead * in_.d, in_.d}, 1).fetch_share();
      lengths_[i] = quantise(in_.table + id * in_.d, rows + (i - place) * words_);
      biases_[i] = id < first_ + i ? -kInfinity : in_.bias ? in_.bias[id] : 0;
    }
    transpose({rows, kPanel, words_, words_, 1}, panels_ + place * words_, kPanel);
  }

  // Gives the largest absolute value, or a NaN if there is one. Such floats order like their bits.
  static float largest_size(const float* values, int64_t count) {
    uint32_t most = 0;
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t size = __builtin_bit_cast(uint32_t, values[i]) & 0x7fffffff;
      most = size > most ? size : most;
    }
    return __builtin_bit_cast(float, most);
  }

  const TargetScores in_;
  const bool is_few_;
  const int threads_;
  const int64_t words_, room_;
  Word *const queries_, *const panels_;
  float *const few_scores_, *const query_lengths_, *const lengths_, *const biases_;
  const Slices<Word> unpacked_;
  int64_t first_ = 0;
  float longest_ = 0, largest_bias_ = 0;
};

}  // namespace rhkh::RHKH_ISA
