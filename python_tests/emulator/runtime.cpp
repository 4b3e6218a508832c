// The runtime API of a very small device, so that small tests meet every split and every batch.
#include <cuda_runtime.h>

#include <map>
#include <mutex>

namespace {

constexpr int kMultiprocessors = 5, kCacheBytes = 16 * 1024;
constexpr size_t kDefaultSharedBytes = 48 * 1024;
constexpr int kMaxSharedBytes = 99 * 1024;  // sm_86's, the least of any supported GPU

std::mutex device_lock;
std::map<const void*, size_t> granted_shared_bytes;

cudaError_t valid_if(bool condition) { return condition ? cudaSuccess : cudaErrorInvalidValue; }

}  // namespace

const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return valid_if(device == 0); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? kMultiprocessors : kCacheBytes;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  attributes->ptxVersion = 80;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (value > kMaxSharedBytes) return cudaErrorInvalidValue;
  const std::lock_guard lock(device_lock);
  granted_shared_bytes[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  std::memcpy(to, from, bytes);
  return valid_if(stream == emulator::kStream);
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  std::memset(data, value, bytes);
  return valid_if(stream == emulator::kStream);
}

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, const void* kernel,
                             const std::function<void()>& call) {
  const std::lock_guard lock(device_lock);
  const dim3 grid = config.gridDim, block = config.blockDim;
  const size_t granted =
      granted_shared_bytes.try_emplace(kernel, kDefaultSharedBytes).first->second;
  const auto within = [](unsigned size, unsigned limit) { return size >= 1 && size <= limit; };
  const bool valid = within(grid.x, INT32_MAX) && within(grid.y, 65535) && within(grid.z, 65535) &&
                     within(block.x, 1024) && block.x % kLanes == 0 && block.y * block.z == 1 &&
                     config.dynamicSmemBytes <= granted && config.stream == kStream;
  if (valid) run_grid(grid, block, config.dynamicSmemBytes, call);
  return valid_if(valid);
}
