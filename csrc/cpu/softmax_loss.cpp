// Queries go through in blocks, one to a vector lane, and threads share out the candidates.
//
// The first pass over a block keeps exp(score - the chunk's peak). Once the peaks are merged, the
// second rescales those into the gradient of the scores and multiplies it out, so no score is
// computed twice. It stores kQueryBlock values a candidate, however many queries there are.
#include "ops/softmax_loss.h"

#include "cpu/gemm.h"
#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int64_t kQueryBlock = 256;
constexpr int64_t kChunk = 192;  // candidates

// Gives a size that makes the blocks of queries nearly equal.
int64_t block_size(int64_t count) {
  return round_up(divide_up(count, divide_up(count, kQueryBlock)), kLanes);
}

// Scores are laid out with a row for each candidate.
void add_bias(const float* bias, int64_t rows, int64_t count, float* scores, int64_t stride) {
  for (int64_t row = 0; row < rows; ++row, scores += stride) {
    const Vec shift = splat(bias[row]);
    for (int64_t lane = 0; lane < count; lane += kLanes)
      store(scores + lane, load(scores + lane) + shift);
  }
}

// Two rows of exponentials are stored as two vectors, or as one of bf16 pairs.
struct RowPair {
  Vec first, second;
};

RHKH_INLINE float* put([[maybe_unused]] bool bf16, float* to, RowPair pair) {
#ifdef __AVX512BF16__
  if (bf16) return store(to, pair_up(pair.first, pair.second)), to + kLanes;
#endif
  store(to, pair.first);
  store(to + kLanes, pair.second);
  return to + 2 * kLanes;
}

RHKH_INLINE RowPair take(bool bf16, const float*& from) {
  const Vec first = load(from);
  from += bf16 ? kLanes : 2 * kLanes;
  if (bf16) return {(Vec)((Bits)first << 16), (Vec)((Bits)first & 0xffff0000u)};
  return {first, load(from - kLanes)};
}

class Kernel {
 public:
  Kernel(const SoftmaxLoss& op, const Launch& launch)
      : op_(op),
        in_(op.scores),
        threads_(launch.threads),
        bf16_(uses_bf16(op.precision)),
        learns_(op.grad_table != nullptr),
        block_(block_size(in_.count)),
        stride_(padded(block_)),
        chunks_(divide_up(in_.candidates, kChunk)),
        parts_(parts_for(chunks_, 1, threads_)),
        chunk_operands_(launch.scratch<ChunkOperands>(chunks_)),
        packed_rows_(launch, bf16_ ? chunks_ : 0, packed_size(op.precision, kChunk, in_.d)),
        packed_columns_(launch, bf16_ && learns_ ? chunks_ : 0,
                        packed_size(op.precision, kChunk, in_.d)),
        exponentials_(launch, learns_ ? chunks_ : 0, words_for(op.precision, kChunk) * block_),
        statistics_(launch, chunks_, 3 * block_),
        packed_queries_(launch, 2, packed_size(op.precision, block_, in_.d)),
        scores_(launch, parts_, kChunk * stride_),
        packed_grads_(launch, parts_, packed_size(op.precision, kChunk, block_)),
        grad_queries_(launch, learns_ ? parts_ : 0, in_.d * stride_) {
    int64_t real = 0;
    for (int64_t query = 0; query < in_.count; ++query) real += op.answers[query] >= 0;
    mean_weight_ = 1.0f / greater(real, 1);
    for (int64_t id = 0; id < in_.candidates; ++id) present_ += !is_removed(in_.bias, id);
  }

  void run() {
    for (first_ = 0; first_ < in_.count; first_ += block_) {
      count_ = lesser(block_, in_.count - first_);
      const Matrix queries{in_.queries + first_ * in_.d, count_, in_.d, in_.d, 1};
      query_columns_ = pack_right(op_.precision, queries.transposed(), packed_queries_[0]);
      for (int64_t lane = 0; lane < block_; ++lane) {
        answers_[lane] = lane < count_ ? op_.answers[first_ + lane] : -1;
        answer_scores_[lane] = 0;
      }
      each_chunk([&](int64_t chunk, int64_t part, bool) { score(chunk, scores_[part]); });
      merge_statistics();
      if (!learns_) continue;
      query_rows_ = pack_right(op_.precision, queries, packed_queries_[1]);
      each_chunk([&](int64_t chunk, int64_t part, bool seen) { differentiate(chunk, part, seen); });
      merge_query_gradients();
    }
    double total = 0;
    for (int64_t query = 0; query < in_.count; ++query) total += op_.losses[query];
    *op_.mean = total * mean_weight_;
  }

 private:
  struct ChunkOperands {
    Left rows, columns;  // the chunk of the table, and its transpose
  };

  template <class Body>
  void each_chunk(const Body& body) const {
    parallel_parts(chunks_, parts_, threads_, [&](int64_t begin, int64_t end, int64_t part) {
      for (int64_t chunk = begin; chunk < end; ++chunk) body(chunk, part, chunk > begin);
    });
  }

  int64_t rows_in(int64_t chunk) const { return lesser(kChunk, in_.candidates - chunk * kChunk); }

  // These give a chunk's memory to prefetch: in a matrix shaped like the table, or in scratch.
  Upcoming of_table(const float* table, int64_t chunk) const {
    if (chunk == chunks_) return {};
    return {table + chunk * kChunk * in_.d, rows_in(chunk) * in_.d};
  }
  Upcoming of_slice(const Slices<>& slices, int64_t chunk) const {
    if (chunk == chunks_) return {};
    return {slices[chunk], slices[chunk + 1] - slices[chunk]};
  }

  // The row of the chunk that holds a lane's answer, or -1.
  int64_t answer_row(int64_t chunk, int64_t lane) const {
    const int64_t row = answers_[lane] - chunk * kChunk;
    return row >= 0 && row < kChunk ? row : -1;
  }

  void pack_chunk(int64_t chunk) {
    const Matrix table{in_.table + chunk * kChunk * in_.d, rows_in(chunk), in_.d, in_.d, 1};
    ChunkOperands& operands = chunk_operands_[chunk];
    operands.rows = pack_left(op_.precision, table, packed_rows_[chunk]);
    operands.columns = {table.data, in_.d, table.rows, 1, in_.d};
    if (bf16_ && learns_) {
      operands.columns.data = packed_columns_[chunk];
      operands.columns.words = words_for(op_.precision, table.rows);
      operands.columns.word_stride =
          pack_right(op_.precision, table, packed_columns_[chunk]).stride;
    }
  }

  // The first pass finds each query's peak, sum of exponentials and sum of scores within the chunk.
  void score(int64_t chunk, float* scores) {
    if (first_ == 0) pack_chunk(chunk);
    const int64_t rows = rows_in(chunk), stride = stride_;
    const bool bf16 = bf16_, learns = learns_;
    Right queries = query_columns_;
    queries.cols = round_up(count_, kLanes);
    const bool must_pack = first_ == 0 || !bf16;
    multiply(chunk_operands_[chunk].rows, queries, {scores, stride},
             must_pack ? of_table(in_.table, chunk + 1) : of_slice(packed_rows_, chunk + 1),
             learns ? of_slice(exponentials_, chunk) : Upcoming{});
    if (in_.bias) add_bias(in_.bias + chunk * kChunk, rows, count_, scores, stride);
    for (int64_t lane = 0; lane < count_; ++lane) {
      const int64_t row = answer_row(chunk, lane);
      if (row >= 0) answer_scores_[lane] = scores[row * stride + lane];
    }

    float *statistics = statistics_[chunk], *kept = exponentials_[chunk];
    for (int64_t lane = 0; lane < count_; lane += kLanes) {
      const auto rows_at = [&](int64_t row, float missing) __attribute__((always_inline)) {
        const float* at = scores + row * stride + lane;
        return RowPair{load(at), row + 1 < rows ? load(at + stride) : splat(missing)};
      };
      Vec peak = splat(-__FLT_MAX__), mass{}, total{};
      for (int64_t row = 0; row < rows; row += 2) {
        const RowPair pair = rows_at(row, -kInfinity);
        const Vec higher = pair.first > pair.second ? pair.first : pair.second;
        peak = higher > peak ? higher : peak;
        total += row + 1 < rows ? pair.first + pair.second : pair.first;
      }
      if (present_ < in_.candidates) {
        total = Vec{};
        for (int64_t row = 0; row < rows; ++row) {
          if (!is_removed(in_.bias, chunk * kChunk + row))
            total += load(scores + row * stride + lane);
        }
      }
      for (int64_t row = 0; row < rows; row += 2) {
        const RowPair pair = rows_at(row, -kInfinity);
        const RowPair grown{exp(pair.first - peak), exp(pair.second - peak)};
        mass += grown.first + grown.second;
        if (learns) kept = put(bf16, kept, grown);
      }
      store(statistics + lane, peak);
      store(statistics + block_ + lane, mass);
      store(statistics + 2 * block_ + lane, total);
    }
  }

  void merge_statistics() {
    using Doubles = double __attribute__((vector_size(8 * kLanes)));
    for (int64_t first = 0; first < count_; first += kLanes) {
      Vec peak = splat(-__FLT_MAX__);
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const Vec own = load(statistics_[chunk] + first);
        peak = own > peak ? own : peak;
      }
      Doubles mass{}, total{};
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const float* own = statistics_[chunk] + first;
        mass += __builtin_convertvector(load(own + block_) * exp(load(own) - peak), Doubles);
        total += __builtin_convertvector(load(own + 2 * block_), Doubles);
      }
      for (int i = 0; i < kLanes; ++i) {
        const int64_t lane = first + i;
        const bool is_query = answers_[lane] >= 0;
        peaks_[lane] = peak[i];
        weights_[lane] = is_query ? mean_weight_ : 0;
        shares_[lane] = is_query ? mean_weight_ / mass[i] : 0;
        if (lane >= count_) continue;
        const float loss = smoothed_loss(peak[i], __builtin_log(mass[i]), answer_scores_[lane],
                                         total[i] / present_, op_.smoothing);
        op_.losses[first_ + lane] = is_query ? loss : 0;
      }
    }
  }

  // The second pass forms the scores' gradient, softmax - targets, and its two matrix products.
  void differentiate(int64_t chunk, int64_t part, bool part_has_begun) const {
    const int64_t rows = rows_in(chunk), stride = stride_, d = in_.d;
    const bool bf16 = bf16_;
    float* grads = scores_[part];
    const float* kept = exponentials_[chunk];
    for (int64_t lane = 0; lane < count_; lane += kLanes) {
      const Vec rescale = exp(load(statistics_[chunk] + lane) - load(peaks_ + lane));
      const Vec share = rescale * load(shares_ + lane);
      const Vec floor = load(weights_ + lane) * (op_.smoothing / present_);
      for (int64_t row = 0; row < rows; row += 2) {
        const RowPair pair = take(bf16, kept);
        store(grads + row * stride + lane, pair.first * share - floor);
        store(grads + (row + 1) * stride + lane, pair.second * share - floor);
      }
    }
    for (int64_t row = 0; present_ < in_.candidates && row < rows; ++row) {
      if (is_removed(in_.bias, chunk * kChunk + row)) fill(grads + row * stride, stride, 0);
    }
    for (int64_t lane = 0; lane < count_; ++lane) {
      const int64_t row = answer_row(chunk, lane);
      if (row >= 0) grads[row * stride + lane] -= mean_weight_ * (1 - op_.smoothing);
    }

    if (op_.grad_bias) {
      for (int64_t row = 0; row < rows; ++row) {
        Vec sum{};
        for (int64_t lane = 0; lane < count_; lane += kLanes)
          sum += load(grads + row * stride + lane);
        float& out = op_.grad_bias[chunk * kChunk + row];
        out = sum_lanes(sum) + (first_ > 0 ? out : 0);
      }
    }
    const Matrix matrix{grads, rows, count_, stride, 1};
    multiply(pack_left(op_.precision, matrix, packed_grads_[part]), query_rows_,
             accumulating(op_.grad_table + chunk * kChunk * d, d, first_ > 0),
             bf16 ? of_slice(packed_columns_, chunk) : of_table(in_.table, chunk));
    const Right columns = bf16 ? pack_right(op_.precision, matrix, packed_grads_[part])
                               : Right{grads, count_, stride, op_.precision};
    multiply(chunk_operands_[chunk].columns, columns,
             accumulating(grad_queries_[part], stride, part_has_begun),
             of_slice(exponentials_, chunk + 1), of_table(op_.grad_table, chunk + 1));
  }

  // Sums the parts' gradients of the queries, which they hold transposed.
  void merge_query_gradients() const {
    parallel_ranges(in_.d, kLanes, threads_, [&](int64_t begin, int64_t end, int) {
      for (int64_t part = 1; part < parts_; ++part) {
        for (int64_t k = begin; k < end; ++k) {
          add_to(grad_queries_[0] + k * stride_, grad_queries_[part] + k * stride_, count_);
        }
      }
      transpose({grad_queries_[0] + begin * stride_, end - begin, count_, stride_, 1},
                op_.grad_queries + first_ * in_.d + begin, in_.d);
    });
  }

  const SoftmaxLoss op_;
  const TargetScores in_;
  const int threads_;
  const bool bf16_, learns_;
  const int64_t block_, stride_, chunks_, parts_;
  float mean_weight_;
  int64_t present_ = 0;  // how many candidates the bias does not remove

  // For each chunk of candidates.
  ChunkOperands* const chunk_operands_;
  const Slices<> packed_rows_, packed_columns_, exponentials_, statistics_;
  const Slices<> packed_queries_;
  // For each part.
  const Slices<> scores_, packed_grads_, grad_queries_;

  // The current block of queries.
  int64_t first_ = 0, count_ = 0;
  Right query_columns_{}, query_rows_{};
  int64_t answers_[kQueryBlock];
  float answer_scores_[kQueryBlock], peaks_[kQueryBlock], weights_[kQueryBlock],
      shares_[kQueryBlock];
};

}  // namespace

void run(Tag, const SoftmaxLoss& op, const Launch& launch) {
  if (op.scores.count > 0) return Kernel(op, launch).run();
  *op.mean = 0;
  if (op.grad_table) fill(op.grad_table, op.scores.candidates * op.scores.d, 0);
  if (op.grad_bias) fill(op.grad_bias, op.scores.candidates, 0);
}

}  // namespace rhkh::RHKH_ISA
