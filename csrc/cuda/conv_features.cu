// A block for each image, which is small enough to stay in the L1 cache with its features.
#include <stdexcept>

#include "cuda/sum_rows.cuh"
#include "cuda/warp.cuh"
#include "ops/conv_features.h"

namespace rhkh::cuda {
namespace {

// Positions within one image are 32-bit, since a GPU is slow to divide anything wider.
struct Shape {
  int height, width, channels, size, out_height, out_width, area;

  explicit Shape(const ConvInputs& in)
      : height(in.height),
        width(in.width),
        channels(in.channels),
        size(in.size),
        out_height(in.out_height()),
        out_width(in.out_width()),
        area(in.out_area()) {
    if (greater(in.channels, 1) * in.height * in.width >= 1 << 30) {
      throw std::length_error("conv_features: channels x height x width must be below 2^30");
    }
  }

  // The top left pixel under an output.
  RHKH_DEVICE int corner(int output) const { return output + output / out_width * (size - 1); }
};

__global__ void convolve_images(ConvFeatures op, Shape shape) {
  const ConvInputs& in = op.in;
  const int64_t image = blockIdx.x;
  const int size = shape.size, outputs = shape.channels * shape.area;
  for (int i = threadIdx.x; i < outputs; i += kBlockThreads) {
    const int channel = i / shape.area;
    const float* pixels = in.images + image * in.height * in.width + shape.corner(i % shape.area);
    const float* filter = in.filters + channel * size * size;
    float sum = op.bias[channel];
    for (int y = 0; y < size; ++y) {
      for (int x = 0; x < size; ++x) sum += filter[y * size + x] * pixels[y * shape.width + x];
    }
    op.features[image * outputs + i] = in.scale(image, channel) * activate(in.activation, sum);
  }
}

RHKH_DEVICE float pixel_gradient(const Shape& shape, const float* filters, const float* grads,
                                 int pixel) {
  const int row = pixel / shape.width, col = pixel % shape.width, size = shape.size;
  float sum = 0.0f;
  for (int y = max(0, row - shape.out_height + 1); y < min(size, row + 1); ++y) {
    for (int x = max(0, col - shape.out_width + 1); x < min(size, col + 1); ++x) {
      const float* tap = filters + y * size + x;
      const float* grad = grads + (row - y) * shape.out_width + col - x;
      for (int channel = 0; channel < shape.channels; ++channel) {
        sum += tap[channel * size * size] * grad[channel * shape.area];
      }
    }
  }
  return sum;
}

// `all_grads` receives the gradients before the activation, and `partials` each image's share of
// the gradients of the filters and the bias.
__global__ void differentiate_images(ConvFeaturesBackward op, Shape shape, float* all_grads,
                                     float* partials) {
  const ConvInputs& in = op.in;
  const int64_t image = blockIdx.x;
  const int outputs = shape.channels * shape.area, pixels = shape.height * shape.width;
  float* grads = all_grads + image * outputs;
  for (int i = threadIdx.x; i < outputs; i += kBlockThreads) {
    grads[i] =
        grad_preactivation(in.activation, op.features[image * outputs + i],
                           op.grad_features[image * outputs + i], in.scale(image, i / shape.area));
  }
  __syncthreads();

  for (int pixel = threadIdx.x; pixel < pixels; pixel += kBlockThreads) {
    op.grad_images[image * pixels + pixel] = pixel_gradient(shape, in.filters, grads, pixel);
  }

  // A thread for each weight. A bias is a weight whose pixels are all 1.
  const int taps = shape.size * shape.size, filter_weights = shape.channels * taps;
  const int weights = filter_weights + shape.channels;
  for (int weight = threadIdx.x; weight < weights; weight += kBlockThreads) {
    const bool is_bias = weight >= filter_weights;
    const int channel = is_bias ? weight - filter_weights : weight / taps, tap = weight % taps;
    const float* under =
        in.images + image * pixels + tap / shape.size * shape.width + tap % shape.size;
    const float* grad = grads + channel * shape.area;
    float sum = 0.0f;
    for (int y = 0; y < shape.out_height; ++y, under += shape.width, grad += shape.out_width) {
      float row_sum = 0.0f;
      for (int x = 0; x < shape.out_width; ++x) row_sum += grad[x] * (is_bias ? 1.0f : under[x]);
      sum += row_sum;
    }
    partials[image * weights + weight] = sum;
  }
}

}  // namespace

void run(Tag, const ConvFeatures& op, const Launch& launch) {
  start(launch, convolve_images, {op.in.count}, op, Shape(op.in));
}

void run(Tag, const ConvFeaturesBackward& op, const Launch& launch) {
  const ConvInputs& in = op.in;
  const Shape shape(in);
  const SplitRow grad_weights{op.grad_filters, in.channels * in.size * in.size, op.grad_bias,
                              in.channels};
  float* grads = launch.scratch<float>(in.count * in.channels * in.out_area());
  float* partials = launch.scratch<float>(in.count * grad_weights.size());
  start(launch, differentiate_images, {in.count}, op, shape, grads, partials);
  sum_rows(launch, partials, in.count, grad_weights);
}

}  // namespace rhkh::cuda
