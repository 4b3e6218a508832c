#pragma once

#include "cuda/launch.cuh"

namespace rhkh::cuda {

// A row kept in two arrays, such as the gradients of a weight and of its bias.
struct SplitRow {
  float* head;
  int64_t head_size;
  float* tail = nullptr;
  int64_t tail_size = 0;

  RHKH_INLINE int64_t size() const { return head_size + tail_size; }
  RHKH_INLINE float& operator[](int64_t i) const {
    return i < head_size ? head[i] : tail[i - head_size];
  }
};

// Adds up the rows of a dense matrix in an order that its shape fixes. Kernels write partial sums
// and call this where atomics would give a different rounding in every run. A row whose
// `bias` is -inf is left out.
void sum_rows(const Launch& launch, const float* matrix, int64_t rows, const SplitRow& out,
              const float* bias = nullptr);

}  // namespace rhkh::cuda
