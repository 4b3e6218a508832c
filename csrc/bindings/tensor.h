// A torch tensor as seen through DLPack, which spares this module from linking libtorch.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <stdexcept>
#include <type_traits>

#include "ops/kernel.h"

namespace rhkh {

// The memory layout of DLPack's DLTensor.
struct Tensor {
  static constexpr int32_t kCpu = 1, kCuda = 2;

  char* data;
  int32_t device_type, device_index;
  int32_t rank;
  std::uint8_t type_code, type_bits;
  uint16_t type_lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;

  int64_t size(int axis) const {
    if (axis >= rank) throw std::invalid_argument("a tensor has too few dimensions");
    return shape[axis];
  }

  template <class T>
  bool holds() const {
    constexpr int kInteger = 0, kFloat = 2;
    return type_code == (std::is_floating_point_v<T> ? kFloat : kInteger) &&
           type_bits == 8 * sizeof(T) && type_lanes == 1;
  }

  bool is_dense() const {
    bool dense = true;
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; stride *= shape[axis--]) {
      dense = dense && (shape[axis] == 1 || strides[axis] == stride);
    }
    return dense || stride == 0;
  }
};

using OptionalTensor = std::optional<Tensor>;

}  // namespace rhkh

// The capsule is only borrowed: it keeps the tensor alive until the call returns.
template <>
struct pybind11::detail::type_caster<rhkh::Tensor> {
  PYBIND11_TYPE_CASTER(rhkh::Tensor, const_name("Tensor"));

  bool load(handle source, bool) {
    if (!PyCapsule_IsValid(source.ptr(), "dltensor")) return false;
    value = *static_cast<rhkh::Tensor*>(PyCapsule_GetPointer(source.ptr(), "dltensor"));
    return true;
  }
};
