// Scores a chunk by bf16 products, at twice the rate, and then in float32 only those candidates
// that a proven bound lets pass some query's bar. No other score can matter to `topk`.
#pragma once

#include "cpu/gemm.h"
#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {

// No less than the longest row's length. NaN counts as infinite.
inline float longest_row(const float* rows, int64_t count, int64_t d) {
  float most = 0;
  for (int64_t row = 0; row < count; ++row, rows += d) {
    Vec squares{};
    for (int64_t k = 0; k < d; k += kLanes) {
      const Vec x = load(rows + k, lesser(kLanes, d - k));
      squares += x * x;
    }
    const float sum = sum_lanes(squares);
    most = sum == sum ? (sum > most ? sum : most) : kInfinity;
  }
  return __builtin_sqrtf(most) + 1e-15f;  // covers values that are flushed to zero
}

// One worker's state, for blocks of up to `kQueries` queries and chunks of up to `kRows` rows.
// Scores are laid out with a row for each candidate.
template <int64_t kQueries, int64_t kRows>
class Screen {
 public:
  static constexpr Precision kRough = Precision::kBfloat16;

  static int64_t scratch_size(int64_t d) {
    return packed_size(kRough, d, kQueries) + chunk_size(d);
  }

  // `exact` holds the same queries, packed as float32.
  Screen(const Matrix& queries, const Right& exact, float* scratch)
      : d_(queries.cols),
        exact_(exact),
        rough_(pack_right(kRough, queries.transposed(), scratch + chunk_size(d_))),
        buffer_(scratch) {
    rough_.cols = exact.cols;
    fill(lengths_, kQueries, 0);
    for (int64_t i = 0; i < queries.rows; ++i) {
      lengths_[i] = longest_row(queries.data + i * d_, 1, d_);
    }
    longest_ = longest_row(lengths_, 1, queries.rows);
  }

  // Writes the rough scores, unless some score might not be finite. `addends` bounds the size of
  // what will be added to any of them.
  bool score(const Matrix& chunk, float addends, float* scores, Upcoming next) {
    chunk_ = chunk;
    addends_ = addends;
    chunk_length_ = longest_row(chunk.data, chunk.rows, d_);
    if (!(longest_ * chunk_length_ + addends < 1e30f)) return false;
    multiply(pack_left(kRough, chunk, buffer_), rough_, {scores, exact_.stride}, next);
    return true;
  }

  // Replaces each vector of scores in which one might pass its bar by the exact product plus
  // `bias`.
  void refine(const float* bars, const float* bias, float* scores) {
    for (int64_t lane = 0; lane < exact_.cols; lane += kLanes) {
      // Rounding both factors by 2^-8 moves a sum by 2^-7 Σ|q t|, which is at most 2^-7 |q| |t|.
      // The float32 sums, and the lengths themselves, add a rounding for each term.
      const Vec lengths = load(lengths_ + lane) * chunk_length_, bar = load(bars + lane);
      const Vec error = lengths * (0x1.02p-7f + d_ * 0x1p-21f) + addends_ * 0x1p-20f;
      int64_t rows[kRows], count = 0;
      for (int64_t row = 0; row < chunk_.rows; ++row) {
        rows[count] = row;
        count += is_exact_[lane / kLanes][row] =
            any(load(scores + row * exact_.stride + lane) + error > bar);
      }
      if (count == 0) continue;
      for (int64_t i = 0; i < count; ++i) {
        __builtin_memcpy(buffer_ + i * d_, chunk_.data + rows[i] * d_, d_ * sizeof(float));
      }
      Vec exact[kRows];
      multiply({buffer_, count, d_, d_, 1},
               {exact_.data + lane, kLanes, exact_.stride, Precision::kFloat32},
               {reinterpret_cast<float*>(exact), kLanes});
      for (int64_t i = 0; i < count; ++i) {
        store(scores + rows[i] * exact_.stride + lane, bias ? exact[i] + bias[rows[i]] : exact[i]);
      }
    }
  }

  bool was_replaced(uint32_t place) const {
    const uint32_t stride = exact_.stride;
    return is_exact_[place % stride / kLanes][place / stride];
  }

 private:
  static int64_t chunk_size(int64_t d) { return packed_size(Precision::kFloat32, kRows, d); }

  const int64_t d_;
  const Right exact_;
  Right rough_;
  float* const buffer_;
  float lengths_[kQueries], longest_;

  // The current chunk.
  Matrix chunk_{};
  float chunk_length_ = 0, addends_ = 0;
  bool is_exact_[kQueries / kLanes][kRows];
};

}  // namespace rhkh::RHKH_ISA
