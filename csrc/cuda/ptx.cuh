// Everything that only nvcc can compile. python_tests/emulator has a stand-in for this file.
#pragma once

#include <cuda_runtime.h>

#include "ops/kernel.h"

// Issues an instruction that needs sm_80. In a build for an older GPU it stops the kernel instead.
// Python never starts such a kernel there: see `compiled_architecture`.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define RHKH_SM80(...) __trap()
#else
#define RHKH_SM80(...) __VA_ARGS__
#endif

namespace rhkh::cuda {

// The block's Grid::shared_bytes.
template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<T*>(memory);
}

// Starts a copy from global to shared memory that bypasses the L1 cache.
__device__ __forceinline__ void copy_async(uint4* shared, const uint4* global) {
  [[maybe_unused]] const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  RHKH_SM80(asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address),
                         "l"(__cvta_generic_to_global(global)) : "memory"));
}

// Closes this thread's current group of copies, which may be empty.
__device__ __forceinline__ void commit_copies() {
  RHKH_SM80(asm volatile("cp.async.commit_group;" :: : "memory"));
}

// Waits for all but the latest kPending groups of this thread.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  RHKH_SM80(asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory"));
}

// 2^x, to two units in the last place.
__device__ __forceinline__ float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// 1 / x, to one unit in the last place.
__device__ __forceinline__ float fast_reciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

// Rounds to nearest even.
__device__ __forceinline__ uint32_t bf16_pair(float low, float high) {
  uint32_t pair = 0;
  RHKH_SM80(asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)));
  return pair;
}

// c[0..3] += a b across the warp, for a 16 x 16 and b 16 x 8, in the PTX manual's layouts.
__device__ __forceinline__ void mma_bf16(float* c, uint4 a, uint2 b) {
  RHKH_SM80(
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                   "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(c[0]),
                   "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w),
                   "r"(b.x), "r"(b.y)));
}

// The same for a 16 x 8 and b 8 x 8. The lowest 13 bits of each operand are ignored.
__device__ __forceinline__ void mma_tf32(float* c, uint4 a, uint2 b) {
  RHKH_SM80(
      asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                   "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(c[0]),
                   "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w),
                   "r"(b.x), "r"(b.y)));
}

}  // namespace rhkh::cuda
