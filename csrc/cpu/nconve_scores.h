// Makes the features of one context's terms, for the forward and backward kernels of one thread.
#pragma once

#include "cpu/gemm.h"
#include "cpu/parallel.h"
#include "ops/nconve_scores.h"

namespace rhkh::RHKH_ISA {

constexpr int64_t kCandidateBlock = 24;  // convolved shifts that stay in L2 while contexts pass

// With e^2a and e^2b at hand, tanh(a + b) needs no transcendental. Both powers must be normal
// floats, which holds while |a| and |b| are within this limit. Their product may safely overflow.
constexpr float kLargestHalfExponent = 40;

RHKH_INLINE Vec tanh_of_sum(Vec exp_2a, Vec exp_2b) {
  return 1.0f - 2.0f / (exp_2a * exp_2b + 1.0f);
}

// Hands out one thread's scratch piece by piece. Without memory it only adds up the sizes.
class Arena {
 public:
  explicit Arena(float* memory = nullptr) : memory_(memory) {}

  // The piece is padded, so one vector may be read past its end.
  float* take(int64_t count) {
    const int64_t start = used_;
    used_ += padded(count + kLanes);
    return memory_ ? memory_ + start : nullptr;
  }

  template <class Worker, class... Arguments>
  static int64_t size_for(const Arguments&... arguments) {
    Arena arena;
    const Worker worker(arena, arguments...);
    return arena.used_;
  }

 private:
  float* memory_;
  int64_t used_ = 0;
};

// Convolves by a matrix product (im2col). A row of weights is a filter followed by its bias.
class Convolution {
 public:
  Convolution(Arena& arena, const NConvETerms& terms)
      : in_(terms.contexts),
        taps(in_.size * in_.size),
        area(in_.out_area()),
        stride(padded(area + kLanes)),
        weights(arena.take(in_.channels * (taps + 1))),
        patches(arena.take((taps + 1) * stride)),
        image_(arena.take(terms.pixels())) {}

  void begin(const float* filter_bias) const {
    for (int64_t channel = 0; channel < in_.channels; ++channel) {
      float* row = weights + channel * (taps + 1);
      __builtin_memcpy(row, in_.filters + channel * taps, taps * sizeof(float));
      row[taps] = filter_bias[channel];
    }
    fill(image_, in_.height * in_.width + kLanes, 0);
    fill(patches, (taps + 1) * stride, 0);
    fill(patches + taps * stride, area, 1);
  }

  // Fills `patches` from an image of which only the first `count` pixels are not zero.
  void unfold(const float* pixels, int64_t count) const {
    __builtin_memcpy(image_, pixels, count * sizeof(float));
    fill(image_ + count, in_.height * in_.width - count, 0);
    // A store may overrun its row. The next row overwrites the excess, or it lies in the padding.
    each_run([](float* patch, float* image, int64_t) { store(patch, load(image)); });
  }

  // The transpose of `unfold`: adds `patches` to an image's first `count` pixels.
  void fold(float* pixels, int64_t count) const {
    fill(image_, in_.height * in_.width, 0);
    each_run([](float* patch, float* image, int64_t left) {
      store(image, load(image) + load(patch, left));
    });
    add_to(pixels, image_, count);
  }

  void apply(bool with_bias, float* maps) const {
    multiply({weights, in_.channels, taps + with_bias, taps + 1, 1},
             {patches, area, stride, Precision::kFloat32}, {maps, area});
  }

 private:
  template <class Body>
  RHKH_INLINE void each_run(const Body& body) const {
    const int64_t size = in_.size, width = in_.width, rows = in_.out_height(),
                  cols = in_.out_width();
    for (int64_t dy = 0; dy < size; ++dy) {
      for (int64_t dx = 0; dx < size; ++dx) {
        float *patch = patches + (dy * size + dx) * stride, *image = image_ + dy * width + dx;
        for (int64_t y = 0; y < rows; ++y, patch += cols, image += width) {
          for (int64_t x = 0; x < cols; x += kLanes) body(patch + x, image + x, cols - x);
        }
      }
    }
  }

  const ConvInputs in_;

 public:
  const int64_t taps, area, stride;
  float *const weights, *const patches;

 private:
  float* const image_;
};

class FeatureMaker {
 public:
  FeatureMaker(Arena& arena, const NConvETerms& terms)
      : convolution(arena, terms),
        in_(terms),
        length_(round_up(terms.features(), 2 * kLanes)),
        scales_(terms.contexts.channel_scale ? arena.take(length_) : nullptr) {
    for (int64_t i = 0; i <= lesser(kCandidateBlock, terms.candidates); ++i) {
      halves_[i] = {arena.take(length_), arena.take(length_), false};
    }
  }

  void begin() {
    convolution.begin(in_.filter_bias);
    if (scales_) fill(scales_, length_, 0);
  }

  // Convolves a context, and `count` of its candidates from `first` unless they are cached.
  void select(int64_t context, int64_t list, int64_t first, int64_t count) {
    const int64_t row = list * in_.candidates + first, area = convolution.area;
    if (row != first_shift_) {
      for (int64_t k = 0; k < count; ++k) {
        convolve(in_.shifts + (row + k) * in_.d, in_.d, false, halves_[1 + k]);
      }
      first_shift_ = row;
    }
    convolve(in_.contexts.images + context * in_.pixels(), in_.pixels(), true, halves_[0]);
    for (int64_t channel = 0; scales_ && channel < in_.contexts.channels; ++channel) {
      fill(scales_ + channel * area, area, in_.contexts.scale(context, channel));
    }
  }

  // Calls emit(i, low, high) with two vectors of features from feature i, for the k-th of the
  // selected candidates. Zeros follow the last feature.
  template <class Emit>
  RHKH_INLINE void make(int64_t k, const Emit& emit) const {
    const Half a = halves_[0], b = halves_[1 + k];
    const auto sweep = [&](const float* x, const float* y, auto join)
                           __attribute__((always_inline)) {
                             const float* scales = scales_;
                             for (int64_t i = 0, length = length_; i < length; i += 2 * kLanes) {
                               Vec low = join(load(x + i), load(y + i));
                               Vec high = join(load(x + i + kLanes), load(y + i + kLanes));
                               if (scales)
                                 low *= load(scales + i), high *= load(scales + i + kLanes);
                               emit(i, low, high);
                             }
                           };
    if (in_.contexts.activation == Activation::kRelu) {
      sweep(a.maps, b.maps, [](Vec x, Vec y) { return activate(Activation::kRelu, x + y); });
    } else if (a.has_powers && b.has_powers) {
      sweep(a.powers, b.powers, [](Vec x, Vec y) { return tanh_of_sum(x, y); });
    } else {
      sweep(a.maps, b.maps, [](Vec x, Vec y) { return activate(Activation::kTanh, x + y); });
    }
  }

  const Convolution convolution;

 private:
  // A context's or a candidate's share of the pre-activation.
  struct Half {
    float *maps, *powers;  // powers = e^(2 maps)
    bool has_powers;
  };

  void convolve(const float* pixels, int64_t count, bool with_bias, Half& half) const {
    float *maps = half.maps, *powers = half.powers;
    convolution.unfold(pixels, count);
    convolution.apply(with_bias, maps);
    fill(maps + in_.features(), length_ - in_.features(), 0);
    if (in_.contexts.activation != Activation::kTanh) return;
    Ints fits = ~Ints{};
    for (int64_t i = 0, length = length_; i < length; i += kLanes) {
      const Vec x = load(maps + i);
      fits &= x * x <= kLargestHalfExponent * kLargestHalfExponent;
      const SplitExp e = split_exp(x + x);
      store(powers + i, e.power * e.rest + e.power);
    }
    half.has_powers = !any(~fits);
  }

  const NConvETerms in_;
  const int64_t length_;
  float* const scales_;               // the context's channel_scale, for each feature
  Half halves_[1 + kCandidateBlock];  // the context, then the candidates
  int64_t first_shift_ = -1;
};

// Gives a block size that cuts a list into nearly equal blocks.
inline int64_t candidate_block(const NConvETerms& terms) {
  return divide_up(terms.candidates, divide_up(terms.candidates, kCandidateBlock));
}

}  // namespace rhkh::RHKH_ISA
