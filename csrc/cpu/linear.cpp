#include "ops/linear.h"

#include "cpu/gemm.h"
#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int64_t kRowBlock = 96, kColBlock = 512, kDepthBlock = 256;

struct Buffers {
  Slices<> left, right;

  Buffers(const Linear& op, const Launch& launch, int64_t parts)
      : left(launch, parts, packed_size(op.precision, kRowBlock, kDepthBlock)),
        right(launch, parts,
              packed_size(op.precision, kDepthBlock, lesser(op.weight.cols, kColBlock))) {}
};

// Gives the size of the block after the one that has `size` items from `start`.
int64_t next_size(int64_t start, int64_t size, int64_t total) {
  return greater(0, lesser(size, total - start - size));
}

// Gives the part of `whole` to prefetch while multiplying `rows` of the `total` rows, from `row`.
Upcoming share_of(Upcoming whole, int64_t row, int64_t rows, int64_t total) {
  return {whole.data + whole.count * row / total, whole.count * rows / total};
}

// With very few rows, packing the weights would take longer than the product.
bool reads_in_place(Precision precision, const Matrix& x, const Matrix& weights) {
  return x.rows <= 2 * kTileRows && !uses_bf16(precision) && weights.col_stride == 1 &&
         weights.cols % kLanes == 0;
}

void multiply_blocks(Precision precision, const Matrix& x, const Matrix& weight, const Output& out,
                     Word* left_buffer, Word* right_buffer) {
  // The blocks have equal depths. An empty sum still takes one round, to write the addend.
  const int64_t total = greater(x.cols, 1);
  const int64_t step = round_up(divide_up(total, divide_up(total, kDepthBlock)), 2);
  for (int64_t col = 0, cols; col < weight.cols; col += cols) {
    cols = lesser(kColBlock, weight.cols - col);
    const int64_t whole = cols / kLanes * kLanes;  // the rest is then a block of its own
    if (whole && reads_in_place(precision, x, weight.block(0, col, 0, whole))) cols = whole;
    for (int64_t from = 0; from < total; from += step) {
      const int64_t depth = lesser(step, x.cols - from), next_depth = next_size(from, step, x.cols);
      const Matrix block = weight.block(from, col, depth, cols);
      const Right right = reads_in_place(precision, x, block)
                              ? Right{block.data, cols, block.row_stride, precision}
                              : pack_right(precision, block, right_buffer);
      const Upcoming next_weight = upcoming(weight.block(from + depth, col, next_depth, cols));
      const Upcoming next_x = upcoming(x.block(0, from + depth, x.rows, next_depth));
      for (int64_t row = 0; row < x.rows; row += kRowBlock) {
        const int64_t rows = lesser(kRowBlock, x.rows - row);
        const int64_t next_rows = next_size(row, kRowBlock, x.rows);
        Output target = accumulating(out.data + row * out.stride + col, out.stride, from > 0);
        Upcoming first = upcoming(x.block(row + rows, from, next_rows, depth));
        Upcoming second = share_of(next_weight, row, rows, x.rows);
        if (next_x.count) first = share_of(next_x, row, rows, x.rows);
        if (from == 0 && out.addend) {
          target.addend = out.addend + row * out.addend_stride + col;
          target.addend_stride = out.addend_stride;
          if (out.addend_stride) {
            second = upcoming(
                {target.addend + rows * out.addend_stride, next_rows, cols, out.addend_stride, 1});
          }
        }
        multiply(pack_left(precision, x.block(row, from, rows, depth), left_buffer), right, target,
                 first, second);
      }
    }
  }
}

// Each thread takes a stretch of the sum, for products with few outputs and a long sum.
void split_sum(const Linear& op, const Launch& launch, int64_t parts) {
  const int64_t rows = op.x.rows, cols = op.weight.cols;
  const Buffers buffers(op, launch, parts);
  const Slices<> partial(launch, parts, rows * cols);
  parallel_parts(op.x.cols, parts, launch.threads, [&](int64_t begin, int64_t end, int64_t part) {
    const Output out{partial[part], cols, part == 0 ? op.bias : nullptr, op.bias_stride};
    multiply_blocks(op.precision, op.x.block(0, begin, rows, end - begin),
                    op.weight.block(begin, 0, end - begin, cols), out, buffers.left[part],
                    buffers.right[part]);
  });
  parallel_ranges(rows * cols, 1 << 12, launch.threads, [&](int64_t begin, int64_t end, int) {
    sum_slices(partial, parts, begin, end - begin, op.out + begin);
  });
}

}  // namespace

void run(Tag, const Linear& op, const Launch& launch) {
  const int64_t rows = op.x.rows, depth = op.x.cols, cols = op.weight.cols;
  const int64_t parts = parts_for(rows * depth * cols, 1 << 19, launch.threads);
  if (op.split_sum && parts > 1 && depth > 2 * rows) return split_sum(op, launch, parts);

  const Buffers buffers(op, launch, parts);
  parallel_parts(rows, parts, launch.threads, [&](int64_t begin, int64_t end, int64_t part) {
    const Output out{op.out + begin * cols, cols,
                     op.bias ? op.bias + begin * op.bias_stride : nullptr, op.bias_stride};
    multiply_blocks(op.precision, op.x.block(begin, 0, end - begin, depth), op.weight, out,
                    buffers.left[part], buffers.right[part]);
  });
}

}  // namespace rhkh::RHKH_ISA
