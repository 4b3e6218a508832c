// Each tile of features is recomputed, and takes part in two matrix products. The pre-activations'
// gradients are summed by context and by candidate before they go back through the convolution.
// Threads share out whole lists, so only the weights' gradients need merging.
#include "cpu/nconve_scores.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int64_t kTileTerms = 192, kFeatureBlock = 192;

class Differentiator {
 public:
  // `transposed` is the projection's transpose, in blocks of kFeatureBlock columns.
  Differentiator(Arena& arena, const NConvEScoresBackward& op, const Right* transposed)
      : op_(op),
        in_(op.terms),
        length_(in_.features()),
        stride_(padded(length_ + 2 * kLanes)),
        transposed_(transposed),
        maker_(arena, in_),
        features_(arena.take(kTileTerms * stride_)),
        grad_features_(arena.take(kTileTerms * padded(kFeatureBlock))),
        grads_(arena.take(kTileTerms * in_.d)),
        grad_rows_(arena.take(packed_size(in_.precision, kTileTerms, in_.d))),
        grad_columns_(arena.take(packed_size(in_.precision, kTileTerms, in_.d))),
        packed_features_(arena.take(packed_size(in_.precision, kTileTerms, kFeatureBlock))),
        by_context_(arena.take(stride_)),
        by_candidate_(arena.take(kCandidateBlock * stride_)),
        grad_weights_(arena.take(weight_count() * kLanes)) {}

  // Differentiates the contexts [begin, end). `sums` gets their share of the gradients of the
  // projection, the filters and the filters' bias, in that order.
  void run(int64_t begin, int64_t end, float* sums) {
    maker_.begin();
    fill(grad_projection_ = sums, length_ * in_.d, 0);
    fill(grad_weights_, weight_count() * kLanes, 0);
    fill(by_context_, stride_, 0);
    fill(by_candidate_, kCandidateBlock * stride_, 0);
    const int64_t block = candidate_block(in_);
    for (first_ = 0; first_ < in_.candidates; first_ += block) {
      count_ = lesser(block, in_.candidates - first_);
      const int64_t step = kTileTerms / count_;
      for (int64_t from = begin; from < end; from += step) tile(from, lesser(step, end - from));
    }
    const int64_t taps = maker_.convolution.taps, channels = in_.contexts.channels;
    float *grad_filters = sums + length_ * in_.d, *grad_bias = grad_filters + channels * taps;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float* lanes = grad_weights_ + channel * (taps + 1) * kLanes;
      for (int64_t tap = 0; tap < taps; ++tap) {
        grad_filters[channel * taps + tap] = sum_lanes(load(lanes + tap * kLanes));
      }
      grad_bias[channel] = sum_lanes(load(lanes + taps * kLanes));
    }
  }

 private:
  int64_t weight_count() const { return in_.contexts.channels * (maker_.convolution.taps + 1); }

  void tile(int64_t first_context, int64_t contexts) {
    const int64_t d = in_.d, rows = contexts * count_;
    for (int64_t i = 0; i < contexts; ++i) {
      const int64_t context = first_context + i;
      maker_.select(context, in_.list_of(context), first_, count_);
      for (int64_t k = 0; k < count_; ++k) {
        float* row = features_ + (i * count_ + k) * stride_;
        maker_.make(k, [row](int64_t at, Vec low, Vec high) {
          store(row + at, low);
          store(row + at + kLanes, high);
        });
      }
      __builtin_memcpy(grads_ + i * count_ * d,
                       op_.grad_projected + (context * in_.candidates + first_) * d,
                       count_ * d * sizeof(float));
    }

    const Matrix grads{grads_, rows, d, d, 1};
    const Left grad_rows = pack_left(in_.precision, grads, grad_rows_);
    const Right grad_columns = pack_right(in_.precision, grads, grad_columns_);
    for (int64_t from = 0; from < length_; from += kFeatureBlock) {
      const int64_t width = lesser(kFeatureBlock, length_ - from);
      const Matrix features{features_ + from, rows, width, stride_, 1};
      multiply(pack_left(in_.precision, features.transposed(), packed_features_), grad_columns,
               accumulating(grad_projection_ + from * d, d, true));
      multiply(grad_rows, transposed_[from / kFeatureBlock],
               {grad_features_, padded(kFeatureBlock)});
      through_activation(first_context, contexts, from, from + width);
    }
    for (int64_t i = 0; i < contexts; ++i)
      collect(first_context + i, features_ + i * count_ * stride_);
  }

  // Overwrites the features [begin, end) of each row with their pre-activations' gradients.
  void through_activation(int64_t first_context, int64_t contexts, int64_t begin,
                          int64_t end) const {
    const int64_t area = maker_.convolution.area;
    const Activation activation = in_.contexts.activation;
    for (int64_t channel = begin / area; channel * area < end; ++channel) {
      const int64_t from = greater(begin, channel * area);
      const int64_t count = lesser(end, (channel + 1) * area) - from;
      for (int64_t context = 0, row = 0; context < contexts; ++context) {
        const float scale = in_.contexts.scale(first_context + context, channel);
        for (int64_t k = 0; k < count_; ++k, ++row) {
          float* x = features_ + row * stride_ + from;
          const float* grad = grad_features_ + row * padded(kFeatureBlock) + from - begin;
          for (int64_t i = 0; i < count; i += kLanes) {
            const int64_t left = count - i;
            store(x + i,
                  grad_preactivation(activation, load(x + i, left), load(grad + i, left), scale),
                  left);
          }
        }
      }
    }
  }

  void collect(int64_t context, const float* rows) const {
    for (int64_t k = 0; k < count_; ++k) {
      add_to(by_context_, rows + k * stride_, length_);
      add_to(by_candidate_ + k * stride_, rows + k * stride_, length_);
    }
    const int64_t image = context * in_.pixels(), list = in_.list_of(context);
    through_convolution(by_context_, in_.contexts.images + image, op_.grad_images + image,
                        in_.pixels(), true);
    if (context + 1 < in_.list_offsets[list + 1]) return;
    for (int64_t k = 0; k < count_; ++k) {
      const int64_t shift = (list * in_.candidates + first_ + k) * in_.d;
      through_convolution(by_candidate_ + k * stride_, in_.shifts + shift, op_.grad_shifts + shift,
                          in_.d, false);
    }
  }

  // Passes `grad_maps` on to the weights and to the first `count` pixels, and clears it.
  void through_convolution(float* grad_maps, const float* pixels, float* grad_pixels, int64_t count,
                           bool with_bias) const {
    constexpr int kRun = 5;  // taps whose sums are held in registers
    const Convolution& convolution = maker_.convolution;
    const int64_t channels = in_.contexts.channels, taps = convolution.taps;
    const int64_t area = convolution.area, stride = convolution.stride, used = taps + with_bias;
    convolution.unfold(pixels, count);
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t tap = 0; tap < used; tap += kRun) {
        Vec sums[kRun] = {};
        for (int64_t i = 0; i < area; i += kLanes) {
          const Vec grad = load(grad_maps + channel * area + i, area - i);
          RHKH_UNROLL
          for (int j = 0; j < kRun; ++j) {
            sums[j] += grad * load(convolution.patches + lesser(tap + j, taps) * stride + i);
          }
        }
        float* lanes = grad_weights_ + (channel * (taps + 1) + tap) * kLanes;
        RHKH_UNROLL
        for (int j = 0; j < kRun; ++j) {
          if (tap + j < used) store(lanes + j * kLanes, load(lanes + j * kLanes) + sums[j]);
        }
      }
    }
    multiply({convolution.weights, taps, channels, 1, taps + 1},
             {grad_maps, area, area, Precision::kFloat32}, {convolution.patches, stride});
    convolution.fold(grad_pixels, count);
    fill(grad_maps, length_, 0);
  }

  const NConvEScoresBackward op_;
  const NConvETerms in_;
  const int64_t length_, stride_;
  const Right* const transposed_;
  FeatureMaker maker_;
  float *const features_, *const grad_features_, *const grads_;
  float *const grad_rows_, *const grad_columns_, *const packed_features_;
  float *const by_context_, *const by_candidate_;
  float* const grad_weights_;  // a vector of partial sums for each weight
  float* grad_projection_ = nullptr;
  int64_t first_ = 0, count_ = 0;  // the current block of candidates
};

}  // namespace

void run(Tag, const NConvEScoresBackward& op, const Launch& launch) {
  const NConvETerms& in = op.terms;
  const int64_t d = in.d, length = in.features(), channels = in.contexts.channels;
  const int64_t filters = channels * in.contexts.size * in.contexts.size;
  const int64_t contexts = in.list_offsets[in.lists], terms = contexts * in.candidates;
  const int64_t parts = terms ? parts_for(terms, kTileTerms, launch.threads) : 0;
  fill(op.grad_images, in.contexts.count * in.pixels(), 0);
  fill(op.grad_shifts, in.lists * in.candidates * d, 0);

  const int64_t blocks = divide_up(length, kFeatureBlock);
  Right* transposed = launch.scratch<Right>(blocks);
  const Slices<> buffers(launch, blocks, packed_size(in.precision, d, kFeatureBlock));
  parallel_ranges(length, kFeatureBlock, launch.threads, [&](int64_t begin, int64_t end, int) {
    const Matrix columns{in.projection + begin * d, d, end - begin, 1, d};
    const int64_t block = begin / kFeatureBlock;
    transposed[block] = pack_right(in.precision, columns, buffers[block]);
  });

  const Slices<> memory(launch, parts, Arena::size_for<Differentiator>(op, transposed));
  const Slices<> sums(launch, parts, length * d + filters + channels);
  parallel_parts(contexts, parts, launch.threads, [&](int64_t begin, int64_t end, int64_t part) {
    Arena arena(memory[part]);
    Differentiator(arena, op, transposed)
        .run(in.list_offsets[in.list_of(begin)], in.list_offsets[in.list_of(end)], sums[part]);
  });
  sum_slices(sums, parts, 0, length * d, op.grad_projection);
  sum_slices(sums, parts, length * d, filters, op.grad_filters);
  sum_slices(sums, parts, length * d + filters, channels, op.grad_filter_bias);
}

}  // namespace rhkh::RHKH_ISA
