// Matrices laid out for the tensor cores, so that the kernels that multiply them see no ragged
// edge.
#pragma once

#include "cuda/mma.cuh"

namespace rhkh::cuda {

constexpr int kPanelFragments = 4;
constexpr int kPanelRows = kPanelFragments * kSide;

// The matrix is cut into panels of 64 rows, and each panel into steps of 16 columns. A step is four
// fragments, from top to bottom. Zeros fill the last panel and the last step.
template <Precision kPrecision>
struct PackedMatrix {
  Packed<kPrecision>* fragments;
  Packed<kPrecision>* transposed;  // optional: the same, with each fragment transposed in place
  int rows, panels, steps;

  RHKH_INLINE int64_t panel_index(int panel, int step) const {
    return (int64_t{panel} * steps + step) * kPanelFragments;
  }

  // Finds the fragment that holds `row`.
  RHKH_INLINE int64_t index(int row, int step) const {
    return panel_index(row / kPanelRows, step) + row % kPanelRows / kSide;
  }

  // Gives up to `most` rows from the row `first`, which must start a panel.
  PackedMatrix slice(int first, int most) const {
    const int count = lesser(most, rows - first);
    return {fragments + index(first, 0), nullptr, count,
            static_cast<int>(divide_up(count, kPanelRows)), steps};
  }
};

// Packs a matrix into the call's scratch memory.
template <Precision kPrecision>
PackedMatrix<kPrecision> pack(const Launch& launch, const Matrix& matrix,
                              bool with_transposed = false);

inline Matrix dense_matrix(const float* data, int64_t rows, int64_t cols) {
  return {data, rows, cols, cols, 1};
}

}  // namespace rhkh::cuda
