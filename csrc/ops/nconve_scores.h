#pragma once

#include "ops/conv_features.h"
#include "ops/norm_activate.h"

namespace rhkh {

// A term is a context c with candidate k of its list:
//
//   features  = conv_features(images[c] + shifts[list, k])
//   projected = features projection + base[c]
//
// The convolution is affine, so each image and each shift is convolved once, not once for each
// term. A term's result does not depend on the other terms of the call.
struct NConvETerms {
  ConvInputs contexts;
  const float* filter_bias;  // (channels)
  int64_t lists, candidates, d;
  const float* shifts;  // (lists, candidates, d): added to an image's first d pixels
  // (lists + 1): list i serves the contexts [offsets[i], offsets[i + 1]). Those past the last
  // list are padding, and all their results are 0.
  const int64_t* list_offsets;
  const float* projection;  // (features, d)
  Precision precision;      // of the products with `projection`

  RHKH_INLINE int64_t features() const { return contexts.channels * contexts.out_area(); }
  RHKH_INLINE int64_t pixels() const { return contexts.height * contexts.width; }

  // Finds a context's list. A padding context gets `lists`.
  RHKH_INLINE int64_t list_of(int64_t context) const {
    int64_t low = 0, high = lists;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      list_offsets[middle + 1] <= context ? low = middle + 1 : high = middle;
    }
    return low;
  }
};

// scores[r, k] = activate(layer_norm(projected[c, k]) * gain + offset) · readers[r],
// for each reader r of context c.
struct NConvEReaders {
  const float *gain, *offset;  // (d)
  int64_t count;
  const int64_t* offsets;  // (contexts + 1), rising from 0 to count
  const float* vectors;    // (count, d)
  float* scores;           // (count, candidates)
  // (contexts, candidates, 2), optional: the features' 2-norm, and the factor by which the layer
  // norm scales. They bound what rounding can do to a score.
  float* magnitudes;
};

struct NConvEScores {
  NConvETerms terms;
  const float* base;  // (contexts, d)
  float* projected;   // (contexts, candidates, d). If it is given, `readers` is not used.
  NConvEReaders readers;
};
RHKH_KERNEL(NConvEScores)

// The backward kernel recomputes the features instead of storing them.
struct NConvEScoresBackward {
  NConvETerms terms;
  const float* grad_projected;
  float *grad_images, *grad_shifts, *grad_filters, *grad_filter_bias, *grad_projection;
};
RHKH_KERNEL(NConvEScoresBackward)

}  // namespace rhkh
