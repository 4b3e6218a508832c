// Where a thread is, sums across lanes, and the device's elementwise maths.
#pragma once

#include <cmath>

#include "cuda/launch.cuh"
#include "cuda/ptx.cuh"
#include "ops/activation.h"

#define RHKH_DEVICE __device__ __forceinline__

namespace rhkh {

template <>
struct Math<float> {
  static RHKH_INLINE float tanh(float x) { return tanhf(x); }
  static RHKH_INLINE float sqrt(float x) { return sqrtf(x); }
};

namespace cuda {

constexpr int kLanes = 32;
constexpr int kBlockWarps = kBlockThreads / kLanes;
constexpr uint32_t kAllLanes = 0xffffffff;

RHKH_DEVICE int lane() { return threadIdx.x % kLanes; }
RHKH_DEVICE int warp_in_block() { return threadIdx.x / kLanes; }
RHKH_DEVICE int64_t thread_in_grid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
RHKH_DEVICE int64_t warp_in_grid() { return thread_in_grid() / kLanes; }

// Sums over each aligned group of kWidth lanes. All 32 lanes must call it, and the lanes of a group
// get the same bits.
template <int kWidth = kLanes, class T>
RHKH_DEVICE T lane_sum(T value) {
#pragma unroll
  for (int step = kWidth / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

template <int kWidth = kLanes>
RHKH_DEVICE float lane_max(float value) {
#pragma unroll
  for (int step = kWidth / 2; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

// The grid for a kernel of one block that calls block_sum.
constexpr Grid kSummingBlock{1, 1, 1, kBlockThreads, kBlockWarps * sizeof(int64_t)};

// Reduces a value from each thread of the block. `over_lanes` reduces one from each lane of a warp,
// and `nothing` leaves its result unchanged. The whole block calls this.
template <class T, class Reduce>
RHKH_DEVICE T block_reduce(T value, T nothing, Reduce over_lanes) {
  T* values = shared_memory<T>();
  value = over_lanes(value);
  if (lane() == 0) values[warp_in_block()] = value;
  __syncthreads();
  value = over_lanes(lane() < kBlockWarps ? values[lane()] : nothing);
  __syncthreads();  // the shared memory is free again
  return value;
}

RHKH_DEVICE float block_max(float value) {
  return block_reduce(value, -INFINITY, [](float x) { return lane_max(x); });
}

template <class T>
RHKH_DEVICE T block_sum(T value) {
  return block_reduce(value, T{0}, [](T x) { return lane_sum(x); });
}

// The sum of term(i) for i below `count`, in a fixed order.
template <class T, class Term>
RHKH_DEVICE T block_sum(int64_t count, Term term) {
  T sum = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < count; i += kBlockThreads) sum += term(i);
  return block_sum(sum);
}

RHKH_DEVICE float fast_exp(float x) { return fast_exp2(x * 1.44269504f); }

// Floats that move in one instruction.
template <int kWidth>
struct alignas(4 * kWidth) Floats {
  float at[kWidth];
};

}  // namespace cuda
}  // namespace rhkh
