#include <stdexcept>
#include <string>

#include "cuda/device.h"
#include "cuda/launch.cuh"

namespace rhkh::cuda {
namespace {

__global__ void do_nothing() {}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

DeviceGuard::DeviceGuard(int device) : device_(device) {
  check(cudaGetDevice(&previous_));
  if (previous_ != device_) check(cudaSetDevice(device_));
}

DeviceGuard::~DeviceGuard() {
  // A destructor cannot throw, and a device that fails here fails its next call too.
  if (previous_ != device_) cudaSetDevice(previous_);
}

int compiled_architecture(int device) {
  const DeviceGuard guard(device);
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(do_nothing)));
  return attributes.ptxVersion;
}

int device_attribute(cudaDeviceAttr attribute) {
  int device, value;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

void fill_with_zeros(const Launch& launch, void* data, int64_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(launch.stream)));
}

void copy_bytes(const Launch& launch, void* to, const void* from, int64_t bytes) {
  const auto stream = static_cast<cudaStream_t>(launch.stream);
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
}

cudaLaunchConfig_t configure(const Launch& launch, const void* kernel, const Grid& grid) {
  if (greater(grid.x, greater(grid.y, grid.z)) > INT32_MAX) {
    throw std::length_error("the input needs 2^31 CUDA blocks or more");
  }
  constexpr int64_t kSharedBytesWithoutAsking = 48 * 1024;
  if (grid.shared_bytes > kSharedBytesWithoutAsking) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(grid.shared_bytes)));
  }
  if (grid.favour_cache) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                               cudaSharedmemCarveoutMaxL1));
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(grid.x, grid.y, grid.z);
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(launch.stream);
  return config;
}

}  // namespace rhkh::cuda
