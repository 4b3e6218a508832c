// Plain C++, so that the bindings compile without CUDA's headers.
#pragma once

namespace rhkh::cuda {

// Makes a device current until the end of the scope.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int device_, previous_;
};

}  // namespace rhkh::cuda
