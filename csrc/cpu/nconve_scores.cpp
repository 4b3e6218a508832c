// Each term's features are written as one row of a tile, already in the product's format. A full
// tile is multiplied by the projection, and its rows are at once normalised and multiplied by the
// readers.
#include "cpu/nconve_scores.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int64_t kTileTerms = 96;
constexpr int64_t kDepthWords = 128;  // a panel of the projection this deep stays in L1

// The projection in blocks of kDepthWords, as right operands.
class PackedProjection {
 public:
  PackedProjection(const NConvETerms& in, const Launch& launch)
      : words(words_for(in.precision, in.features())),
        blocks(divide_up(words, kDepthWords)),
        operands_(launch.scratch<Right>(blocks)) {
    const int64_t depth = kDepthWords * (uses_bf16(in.precision) ? 2 : 1);
    const Slices<> buffers(launch, blocks, kDepthWords * padded(in.d));
    const Matrix whole{in.projection, in.features(), in.d, in.d, 1};
    parallel_for(blocks, launch.threads, [&](int64_t block, int) {
      const int64_t row = block * depth;
      operands_[block] = pack_right(
          in.precision, whole.block(row, 0, lesser(depth, whole.rows - row), in.d), buffers[block]);
    });
  }

  Upcoming memory_of(int64_t block) const {
    return {operands_[block].data, kDepthWords * operands_[block].stride};
  }

  const Right& operator[](int64_t block) const { return operands_[block]; }

  const int64_t words, blocks;

 private:
  Right* const operands_;
};

class Scorer {
 public:
  Scorer(Arena& arena, const NConvEScores& op, const PackedProjection& projection)
      : op_(op),
        d_(op.terms.d),
        stride_(padded(d_)),
        projection_(projection),
        maker_(arena, op.terms),
        tile_(arena.take(projection.blocks * kTileTerms * kDepthWords)),
        projected_(arena.take(kTileTerms * stride_)) {}

  // An item is a context with a block of its candidates; contexts vary fastest.
  void run(int64_t begin, int64_t end, int64_t contexts, int64_t block) {
    maker_.begin();
    for (int64_t item = begin; item < end; ++item) {
      const int64_t context = item % contexts, first = item / contexts * block;
      const int64_t count = lesser(block, op_.terms.candidates - first);
      maker_.select(context, op_.terms.list_of(context), first, count);
      for (int64_t k = 0; k < count; ++k) {
        terms_[rows_] = {context, first + k, add_row(k)};
        __builtin_memcpy(projected_ + rows_ * stride_, op_.base + context * d_, d_ * sizeof(float));
        if (++rows_ == kTileTerms) flush();
      }
    }
    flush();
  }

 private:
  struct Term {
    int64_t context, candidate;
    float squared_norm;  // of its features
  };

  // The tile is stored block by block, in the order that the product reads it.
  float add_row(int64_t k) const {
    float* row = tile_ + rows_ * kDepthWords;
    const auto word = [row](uint64_t i) {
      return row + i / kDepthWords * (kTileTerms * kDepthWords) + i % kDepthWords;
    };
    Vec low_squares{}, high_squares{};
    [[maybe_unused]] const bool bf16 = uses_bf16(op_.terms.precision);
    maker_.make(k, [&](int64_t i, Vec low, Vec high) __attribute__((always_inline)) {
      low_squares += low * low;
      high_squares += high * high;
#ifdef __AVX512BF16__
      if (bf16) return store(word(i / 2), narrow(low, high));
#endif
      store(word(i), low);
      store(word(i) + kLanes, high);
    });
    return sum_lanes(low_squares + high_squares);
  }

  void flush() {
    for (int64_t block = 0; block < projection_.blocks; ++block) {
      const int64_t words = lesser(kDepthWords, projection_.words - block * kDepthWords);
      multiply({tile_ + block * kTileTerms * kDepthWords, rows_, words, kDepthWords, 1},
               projection_[block], accumulating(projected_, stride_, true),
               projection_.memory_of((block + 1) % projection_.blocks));
    }
    if (op_.projected) {
      for (int64_t row = 0; row < rows_; ++row) {
        __builtin_memcpy(op_.projected + index_of(row) * d_, projected_ + row * stride_,
                         d_ * sizeof(float));
      }
    } else {
      // Each step on a row depends on the one before. Looping over rows within a step hides that
      // latency.
      float scales[kTileTerms];
      for (int64_t row = 0; row < rows_; ++row) scales[row] = centre(projected_ + row * stride_);
      for (int64_t row = 0; row < rows_; ++row) finish(projected_ + row * stride_, scales[row]);
      for (int64_t row = 0; row < rows_; ++row) read(row, scales[row]);
    }
    rows_ = 0;
  }

  int64_t index_of(int64_t row) const {
    return terms_[row].context * op_.terms.candidates + terms_[row].candidate;
  }

  // Subtracts the mean, and returns the layer norm's scale factor.
  RHKH_INLINE float centre(float* x) const {
    const int64_t d = d_;
    Vec sum{}, squares{};
    for (int64_t i = 0; i < d; i += kLanes) sum += load(x + i, d - i);
    const float mean = sum_lanes(sum) / d;
    for (int64_t i = 0; i < d; i += kLanes) {
      Vec centred = load(x + i, d - i) - mean;
      if (d - i < kLanes) centred = first_lanes(d - i) ? centred : Vec{};
      squares += centred * centred;
      store(x + i, centred);
    }
    return 1.0f / __builtin_sqrtf(sum_lanes(squares) / d + kNormEpsilon);
  }

  RHKH_INLINE void finish(float* x, float scale) const {
    const float *gain = op_.readers.gain, *offset = op_.readers.offset;
    const Activation activation = op_.terms.contexts.activation;
    for (int64_t i = 0, d = d_; i < d; i += kLanes) {
      const Vec normed = load(x + i) * scale * load(gain + i, d - i) + load(offset + i, d - i);
      store(x + i, activate(activation, normed));
    }
  }

  RHKH_INLINE void read(int64_t row, float scale) const {
    const NConvEReaders& readers = op_.readers;
    const auto [context, candidate, squared_norm] = terms_[row];
    const float* hidden = projected_ + row * stride_;
    const int64_t d = d_;
    for (int64_t r = readers.offsets[context]; r < readers.offsets[context + 1]; ++r) {
      const float* vector = readers.vectors + r * d;
      Vec sum{};
      for (int64_t i = 0; i < d; i += kLanes) sum += load(hidden + i) * load(vector + i, d - i);
      readers.scores[r * op_.terms.candidates + candidate] = sum_lanes(sum);
    }
    if (!readers.magnitudes) return;
    readers.magnitudes[2 * index_of(row)] = __builtin_sqrtf(squared_norm);
    readers.magnitudes[2 * index_of(row) + 1] = scale;
  }

  const NConvEScores op_;
  const int64_t d_, stride_;
  const PackedProjection& projection_;
  FeatureMaker maker_;
  float *const tile_, *const projected_;
  Term terms_[kTileTerms];
  int64_t rows_ = 0;
};

void clear_padding(const NConvEScores& op, int64_t used) {
  const int64_t width = op.terms.candidates, count = op.terms.contexts.count;
  const auto clear = [](float* out, int64_t from, int64_t to, int64_t row) {
    if (out) fill(out + from * row, (to - from) * row, 0);
  };
  if (op.projected) return clear(op.projected, used, count, width * op.terms.d);
  clear(op.readers.scores, op.readers.offsets[used], op.readers.count, width);
  clear(op.readers.magnitudes, used, count, 2 * width);
}

}  // namespace

void run(Tag, const NConvEScores& op, const Launch& launch) {
  const NConvETerms& in = op.terms;
  if (in.contexts.count == 0 || in.candidates == 0) return;
  const int64_t contexts = in.list_offsets[in.lists], block = candidate_block(in);
  clear_padding(op, contexts);

  const PackedProjection projection(in, launch);
  const Slices<> memory(launch, launch.threads, Arena::size_for<Scorer>(op, projection));
  // Each task must convolve its first candidates again, so tasks are large when there is much work.
  const int64_t items = contexts * divide_up(in.candidates, block);
  const int64_t tiles = lesser(32, 1 + items * block / (kTileTerms * 16 * launch.threads));
  parallel_ranges(items, tiles * kTileTerms / block, launch.threads,
                  [&](int64_t begin, int64_t end, int worker) {
                    Arena arena(memory[worker]);
                    Scorer(arena, op, projection).run(begin, end, contexts, block);
                  });
}

}  // namespace rhkh::RHKH_ISA
