// Stands in for csrc/bindings/dispatch.h: CPU tensors go to the emulated CUDA kernels.
#pragma once

#include <cuda_runtime.h>

#include "ops/kernel.h"

namespace rhkh {

enum class Isa { kBaseline };
inline Isa widest_isa() { return Isa::kBaseline; }
inline Isa active_isa = widest_isa();

template <class Op>
void dispatch(const Op& op, Launch launch, int) {
  if constexpr (requires { run(cuda::Tag{}, op, launch); }) {
    launch.stream = emulator::kStream;
    run(cuda::Tag{}, op, launch);
  } else {
    run(baseline::Tag{}, op, launch);
  }
}

}  // namespace rhkh
