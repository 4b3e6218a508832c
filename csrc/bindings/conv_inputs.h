// The checked inputs of a convolution, which conv_features and nconve_scores share.
#pragma once

#include "bindings/call.h"
#include "ops/conv_features.h"

namespace rhkh {

inline ConvInputs conv_inputs(Call& call, Tensor images, Tensor filters,
                              OptionalTensor channel_scale, const std::string& activation) {
  const int64_t count = images.size(0), height = images.size(1), width = images.size(2);
  const int64_t channels = filters.size(0), size = filters.size(1);
  call.require(size >= 1 && size <= height && size <= width, "the filters do not fit the images");
  return {count,
          height,
          width,
          channels,
          size,
          call.dense("images", images, {count, height, width}),
          call.dense("filters", filters, {channels, size, size}),
          call.dense("channel_scale", channel_scale, {count, channels}),
          call.activation(activation)};
}

}  // namespace rhkh
