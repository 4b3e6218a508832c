// A small kernel with one planted fault at a time, to show that the emulator notices each kind.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "cuda/warp.cuh"

namespace rhkh::cuda {
namespace {

const char* fault;

bool planted(const char* name) { return std::strcmp(fault, name) == 0; }

// Reverses the words through shared memory.
__global__ void reverse(const uint4* in, unsigned* out) {
  uint4* shared = shared_memory<uint4>();
  const uint4* from = in + threadIdx.x + planted("global_overrun");
  if (planted("misaligned")) from = reinterpret_cast<const uint4*>(&in->y);
  copy_async(shared + threadIdx.x + planted("shared_overrun"), from);
  commit_copies();
  if (!planted("no_wait")) wait_for_copies<0>();
  if (planted("early_exit") && threadIdx.x == 40) return;
  if (!planted("no_barrier")) __syncthreads();
  const unsigned value = shared[blockDim.x - 1 - threadIdx.x].x;
  wait_for_copies<0>();
  const bool strays = planted("divergent_shuffle") && lane() == 7;
  out[threadIdx.x] = strays ? value : __shfl_sync(kAllLanes, value, lane());
}

void run_and_check() {
  std::vector<uint4> in(kBlockThreads);
  std::vector<unsigned> out(kBlockThreads);
  for (unsigned i = 0; i < kBlockThreads; ++i) in[i].x = i;
  const Launch launch{1, planted("default_stream") ? nullptr : emulator::kStream, nullptr, nullptr};
  Grid grid{1};
  grid.shared_bytes = planted("too_much_shared") ? 100 * 1024 : sizeof(uint4) * kBlockThreads;
  start(launch, reverse, grid, in.data(), out.data());
  for (unsigned i = 0; i < kBlockThreads; ++i) {
    if (out[i] != kBlockThreads - 1 - i) throw std::runtime_error("wrong result");
  }
}

}  // namespace
}  // namespace rhkh::cuda

int main(int count, char** arguments) {
  rhkh::cuda::fault = count > 1 ? arguments[1] : "";
  try {
    rhkh::cuda::run_and_check();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
