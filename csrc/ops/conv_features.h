#pragma once

#include "ops/activation.h"

namespace rhkh {

// features[q, c] = channel_scale[q, c] * activate(conv2d(images[q], filters[c]) + bias[c]),
// with square filters, stride 1 and no padding.
struct ConvInputs {
  int64_t count, height, width, channels, size;  // size <= height, width
  const float* images;                           // (count, height, width)
  const float* filters;                          // (channels, size, size)
  const float* channel_scale;                    // (count, channels), optional: the dropout mask
  Activation activation;

  RHKH_INLINE int64_t out_height() const { return height - size + 1; }
  RHKH_INLINE int64_t out_width() const { return width - size + 1; }
  RHKH_INLINE int64_t out_area() const { return out_height() * out_width(); }
  RHKH_INLINE float scale(int64_t image, int64_t channel) const {
    return channel_scale ? channel_scale[image * channels + channel] : 1.0f;
  }
};

struct ConvFeatures {
  ConvInputs in;
  const float* bias;  // (channels)
  float* features;    // (count, channels, out_height, out_width)
};
RHKH_KERNEL(ConvFeatures)

struct ConvFeaturesBackward {
  ConvInputs in;
  const float *features, *grad_features;
  float *grad_images, *grad_filters, *grad_bias;
};
RHKH_KERNEL(ConvFeaturesBackward)

// Computes the gradient of the activation's input from the scaled feature and its gradient.
template <class T>
RHKH_INLINE T grad_preactivation(Activation activation, T feature, T grad, float scale) {
  const float unscale = scale == 0.0f ? 0.0f : 1.0f / scale;
  return grad * scale * slope(activation, feature * unscale);
}

}  // namespace rhkh
