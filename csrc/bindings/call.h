// One call from Python. It checks each tensor against the op's contract, then runs the kernel.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "bindings/dispatch.h"
#include "bindings/tensor.h"
#include "ops/activation.h"

namespace rhkh {

namespace py = pybind11;

class Call {
 public:
  using Shape = std::initializer_list<int64_t>;

  // `allocate` takes a number of bytes and returns a torch tensor of that size on the device.
  Call(std::string op, int device, std::uintptr_t stream, int threads, py::function allocate)
      : op_(std::move(op)),
        device_(device),
        launch_{std::max(threads, 1), reinterpret_cast<void*>(stream), &Call::scratch, nullptr,
                &Call::result},
        allocate_(std::move(allocate)) {}

  void require(bool condition, std::string_view problem) const {
    if (!condition) throw std::invalid_argument(op_ + ": " + std::string(problem));
  }

  template <class T = float>
  T* dense(const char* name, const Tensor& tensor, Shape shape) const {
    T* data = strided<T>(name, tensor, shape);
    if (!tensor.is_dense()) require(false, name + std::string(" must be contiguous"));
    return data;
  }

  template <class T = float>
  T* dense(const char* name, const OptionalTensor& tensor, Shape shape) const {
    return tensor ? dense<T>(name, *tensor, shape) : nullptr;
  }

  Matrix matrix(const char* name, const Tensor& tensor, int64_t rows, int64_t cols) const {
    const float* data = strided<float>(name, tensor, {rows, cols});
    return {data, rows, cols, tensor.strides[0], cols == 1 ? 1 : tensor.strides[1]};
  }

  Activation activation(const std::string& name) const {
    require(name == "tanh" || name == "relu", "unknown activation " + name);
    return name == "tanh" ? Activation::kTanh : Activation::kRelu;
  }

  template <class Op>
  void run(const Op& op) {
    launch_.owner = this;
    const py::gil_scoped_release unlocked;
    dispatch(op, launch_, device_);
  }

  // What the kernel allocated with Launch::result, as tensors of bytes.
  const std::vector<py::object>& results() const { return results_; }

 private:
  template <class T>
  T* strided(const char* name, const Tensor& tensor, Shape shape) const {
    const bool on_device =
        device_ < 0 ? tensor.device_type == Tensor::kCpu
                    : tensor.device_type == Tensor::kCuda && tensor.device_index == device_;
    if (!on_device) require(false, name + std::string(" is on another device"));
    if (!tensor.holds<T>()) {
      throw py::type_error(op_ + ": " + name + " must be " +
                           (std::is_floating_point_v<T> ? "float" : "int") +
                           std::to_string(8 * sizeof(T)));
    }
    if (!std::equal(shape.begin(), shape.end(), tensor.shape, tensor.shape + tensor.rank)) {
      require(false, name + (" has shape " + describe(tensor.shape, tensor.rank)) + ", expected " +
                         describe(shape.begin(), shape.size()));
    }
    return reinterpret_cast<T*>(tensor.data + tensor.byte_offset);
  }

  static std::string describe(const int64_t* shape, size_t rank) {
    std::string text;
    for (size_t axis = 0; axis < rank; ++axis) {
      text += (axis ? ", " : "") + std::to_string(shape[axis]);
    }
    return "(" + text + ")";
  }

  static void* scratch(void* owner, int64_t bytes) {
    auto& call = *static_cast<Call*>(owner);
    if (call.device_ < 0 && bytes <= kSmallScratch) {
      return call.small_buffers_.emplace_back(new Line[bytes / sizeof(Line) + 1]).get();
    }
    return call.allocate_tensor(call.buffers_, bytes);
  }

  static void* result(void* owner, int64_t bytes) {
    auto& call = *static_cast<Call*>(owner);
    return call.allocate_tensor(call.results_, bytes);
  }

  void* allocate_tensor(std::vector<py::object>& tensors, int64_t bytes) {
    const py::gil_scoped_acquire locked;
    const py::object& buffer = tensors.emplace_back(allocate_(bytes));
    return reinterpret_cast<void*>(buffer.attr("data_ptr")().cast<std::uintptr_t>());
  }

  // Smaller CPU scratch comes from `new`, since calling into torch would outlast the kernel.
  static constexpr int64_t kSmallScratch = 1 << 18;
  struct alignas(64) Line {
    char bytes[64];
  };

  std::string op_;
  int device_;
  Launch launch_;
  py::function allocate_;
  std::vector<py::object> buffers_, results_;
  std::vector<std::unique_ptr<Line[]>> small_buffers_;
};

inline Precision precision_of(bool bf16) {
  return bf16 ? Precision::kBfloat16 : Precision::kFloat32;
}

}  // namespace rhkh
