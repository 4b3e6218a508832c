// The part of CUDA C++ that the kernels use. There is no `__shared__` on purpose: only
// shared_memory() is poisoned and fenced.
#pragma once

#include <cmath>
#include <cstring>

#include "machine.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline void sincospi(double x, double* sine, double* cosine) { sincos(M_PI * x, sine, cosine); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

// Integers only: with floats the order of the threads would show in the result.
template <class T>
T atomicAdd(T* address, T value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}
template <class T>
T atomicOr(T* address, T value) {
  return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}

inline void __syncthreads() { emulator::wait_for_block(); }
inline void __syncwarp() { emulator::execute_in_warp(emulator::synchronise, nullptr); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source) {
  if (mask != 0xffffffff) emulator::fail("only whole warps can shuffle here");
  emulator::Shuffle shuffle{0, 0, source % emulator::kLanes};
  std::memcpy(&shuffle.value, &value, sizeof(T));
  emulator::execute_in_warp(emulator::shuffle, &shuffle);
  std::memcpy(&value, &shuffle.result, sizeof(T));
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x ^ bits);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  if (mask != 0xffffffff) emulator::fail("only whole warps can vote here");
  unsigned votes = vote;
  emulator::execute_in_warp(emulator::ballot, &votes);
  return votes;
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrL2CacheSize };
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributePreferredSharedMemoryCarveout,
};
enum { cudaSharedmemCarveoutMaxL1 };
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice };
using cudaStream_t = struct Stream*;

struct cudaFuncAttributes {
  int ptxVersion;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulator {

// Work on any other stream is an error.
inline const cudaStream_t kStream = reinterpret_cast<cudaStream_t>(0x5eed);

cudaError_t launch(const cudaLaunchConfig_t&, const void* kernel, const std::function<void()>&);

}  // namespace emulator

const char* cudaGetErrorString(cudaError_t);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int device);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void* kernel);
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int value);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t);
cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return emulator::launch(*config, reinterpret_cast<const void*>(kernel),
                          [&] { kernel(arguments...); });
}
