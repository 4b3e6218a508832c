// Picks the build of a kernel: by device, then by instruction set.
#pragma once

#include <stdexcept>

#include "ops/kernel.h"
#ifdef RHKH_WITH_CUDA
#include "cuda/device.h"
#endif

namespace rhkh {

// A CPU that has one of these also has all those before it.
enum class Isa { kBaseline, kAvx2, kAvx512, kAvx512Bf16 };

inline Isa widest_isa() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBaseline;
  if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq")) {
    return Isa::kAvx2;
  }
  const bool is_newer =
      __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni");
  return is_newer ? Isa::kAvx512Bf16 : Isa::kAvx512;
#else
  return Isa::kBaseline;
#endif
}

inline thread_local Isa active_isa = widest_isa();

template <class Op>
void run_on_cpu(const Op& op, const Launch& launch) {
#ifdef __x86_64__
  if (active_isa == Isa::kAvx512Bf16) return run(avx512_bf16::Tag{}, op, launch);
  if (active_isa == Isa::kAvx512) return run(avx512::Tag{}, op, launch);
  if (active_isa == Isa::kAvx2) return run(avx2::Tag{}, op, launch);
#endif
  run(baseline::Tag{}, op, launch);
}

// `device` is a CUDA device's index, or -1 for the CPU.
template <class Op>
void dispatch(const Op& op, const Launch& launch, int device) {
  if (device < 0) return run_on_cpu(op, launch);
#ifdef RHKH_WITH_CUDA
  if constexpr (requires { run(cuda::Tag{}, op, launch); }) {
    const cuda::DeviceGuard guard(device);
    return run(cuda::Tag{}, op, launch);
  }
#endif
  throw std::runtime_error("this build has no CUDA kernel for the op");
}

}  // namespace rhkh
