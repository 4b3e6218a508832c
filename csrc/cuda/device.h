// Plain C++, so that the bindings compile without CUDA's headers.
#pragma once

namespace rhkh::cuda {

// The architecture that the kernels for a device were compiled for, such as 75 or 90. Throws if the
// device cannot run them, as when its driver is too old or the build has no code for it.
int compiled_architecture(int device);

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
