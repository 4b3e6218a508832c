#include "cuda/pack.cuh"

#include <stdexcept>

namespace rhkh::cuda {
namespace {

template <Precision kPrecision>
__global__ void pack_fragments(Matrix matrix, PackedMatrix<kPrecision> packed, int64_t count) {
  const int64_t item = warp_in_grid();
  if (item >= count) return;
  const int64_t top = item / packed.steps * kSide;
  const int step = item % packed.steps;
  const auto element = [&](int down, int across) {
    const int64_t row = top + down, col = int64_t{step} * kSide + across;
    const bool inside = row < matrix.rows && col < matrix.cols;
    return inside ? matrix.data[row * matrix.row_stride + col * matrix.col_stride] : 0.0f;
  };
  const int64_t index = packed.index(top, step);
  packed.fragments[index].store(Fragment::of(element));
  if (packed.transposed) {
    packed.transposed[index].store(Fragment::of([&](int i, int j) { return element(j, i); }));
  }
}

}  // namespace

template <Precision kPrecision>
PackedMatrix<kPrecision> pack(const Launch& launch, const Matrix& matrix, bool with_transposed) {
  if (greater(matrix.rows, matrix.cols) > INT32_MAX)
    throw std::length_error("a matrix has 2^31 rows or columns, or more");
  PackedMatrix<kPrecision> packed{nullptr, nullptr, static_cast<int>(matrix.rows),
                                  static_cast<int>(divide_up(matrix.rows, kPanelRows)),
                                  static_cast<int>(divide_up(matrix.cols, kSide))};
  const int64_t count = packed.panel_index(packed.panels, 0);
  packed.fragments = launch.scratch<Packed<kPrecision>>(count);
  if (with_transposed) packed.transposed = launch.scratch<Packed<kPrecision>>(count);
  start(launch, pack_fragments<kPrecision>, warp_per_item(count), matrix, packed, count);
  return packed;
}

template PackedMatrix<Precision::kFloat32> pack(const Launch&, const Matrix&, bool);
template PackedMatrix<Precision::kBfloat16> pack(const Launch&, const Matrix&, bool);

}  // namespace rhkh::cuda
