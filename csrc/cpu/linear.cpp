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

void multiply_blocks(Precision precision, const Matrix& x, const Matrix& weight, const Output& out,
                     Word* left_buffer, Word* right_buffer) {
  for (int64_t col = 0; col < weight.cols; col += kColBlock) {
    // An empty sum takes one round too, which writes the addend.
    for (int64_t from = 0; from < greater(x.cols, 1); from += kDepthBlock) {
      const int64_t depth = lesser(kDepthBlock, x.cols - from);
      const Matrix block = weight.block(from, col, depth, lesser(kColBlock, weight.cols - col));
      const Right right = pack_right(precision, block, right_buffer);
      for (int64_t row = 0; row < x.rows; row += kRowBlock) {
        const Matrix rows = x.block(row, from, lesser(kRowBlock, x.rows - row), depth);
        Output target = accumulating(out.data + row * out.stride + col, out.stride, from > 0);
        if (from == 0 && out.addend) {
          target.addend = out.addend + row * out.addend_stride + col;
          target.addend_stride = out.addend_stride;
        }
        multiply(pack_left(precision, rows, left_buffer), right, target);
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
  sum_slices(partial, parts, 0, rows * cols, op.out);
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
