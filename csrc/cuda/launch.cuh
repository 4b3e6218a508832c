// The host's side of a kernel. Nothing here waits for the device, so all of it can be captured.
#pragma once

#include <cuda_runtime.h>

#include "ops/kernel.h"

namespace rhkh::cuda {

// Throws on an error.
void check(cudaError_t status);

// Reads an attribute of the current device.
int device_attribute(cudaDeviceAttr attribute);

void fill_with_zeros(const Launch& launch, void* data, int64_t bytes);
void copy_bytes(const Launch& launch, void* to, const void* from, int64_t bytes);

constexpr int kBlockThreads = 256;

struct Grid {
  int64_t x, y = 1, z = 1;  // in blocks
  int threads = kBlockThreads;
  int64_t shared_bytes = 0;
  // Keeps shared memory to what one block needs, which leaves the rest to the L1 cache.
  bool favour_cache = false;
};

inline Grid thread_per_item(int64_t items) { return {divide_up(items, kBlockThreads)}; }
inline Grid warp_per_item(int64_t items) { return thread_per_item(items * 32); }

cudaLaunchConfig_t configure(const Launch& launch, const void* kernel, const Grid& grid);

// Queues a kernel on the call's stream. An empty grid does nothing.
template <class... Parameters, class... Arguments>
void start(const Launch& launch, void (*kernel)(Parameters...), const Grid& grid,
           const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  const cudaLaunchConfig_t config = configure(launch, reinterpret_cast<const void*>(kernel), grid);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace rhkh::cuda
