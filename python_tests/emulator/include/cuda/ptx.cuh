// Stands in for csrc/cuda/ptx.cuh, which documents these functions.
#pragma once

#include <cuda_runtime.h>

#include "ops/kernel.h"

namespace rhkh::cuda {

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::shared_memory());
}

inline void copy_async(uint4* shared, const uint4* global) {
  const uint4 word = *global;
  *shared = {~0u, ~0u, ~0u, ~0u};  // and it may start to overwrite at once
  emulator::start_copy(shared, &word);
}

using emulator::commit_copies;

template <int kPending>
void wait_for_copies() {
  emulator::wait_for_copies(kPending);
}

inline float fast_exp2(float x) { return x < -126.0f ? 0.0f : exp2f(x); }

inline float fast_reciprocal(float x) { return 1.0f / x; }

inline uint32_t bf16_pair(float low, float high) {
  const auto round = [](float x) {
    const uint32_t bits = __float_as_uint(x);
    return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

template <emulator::WarpInstruction* kInstruction>
__attribute__((noinline)) void mma(float* c, uint4 a, uint2 b) {
  emulator::MatrixRegisters registers{{a.x, a.y, a.z, a.w}, {b.x, b.y}, {c[0], c[1], c[2], c[3]}};
  emulator::execute_in_warp(kInstruction, &registers);
  std::memcpy(c, registers.c, sizeof(registers.c));
}

inline void mma_bf16(float* c, uint4 a, uint2 b) { mma<emulator::multiply_bf16>(c, a, b); }
inline void mma_tf32(float* c, uint4 a, uint2 b) { mma<emulator::multiply_tf32>(c, a, b); }

}  // namespace rhkh::cuda
