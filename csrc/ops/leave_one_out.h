#pragma once

#include "ops/kernel.h"

namespace rhkh {

// out[p] = the sum or product of the other rows of p's segment. It combines the rows before p with
// the rows after p, so x[p] does not reach out[p] even through rounding.
//
// Given `grad`, `grad_x` receives the gradient of the product. The sum needs no such mode, because
// its gradient is the same op applied to `grad`.
struct LeaveOneOut {
  int64_t rows, segments, d;
  const float* x;
  const int64_t* offsets;  // (segments + 1), rising from 0 to rows
  bool product;
  const float* grad;  // optional
  float *out, *grad_x;
};
RHKH_KERNEL(LeaveOneOut)

// Computes one column of one segment. `Column` loads and stores a float, or a vector of them, by
// row.
template <class Column>
RHKH_INLINE void scan(const LeaveOneOut& op, int64_t segment, Column column) {
  using T = typename Column::Value;
  // The offsets are clamped, because Python cannot check them inside a CUDA graph.
  const int64_t begin = greater(op.offsets[segment], 0);
  const int64_t end = lesser(op.offsets[segment + 1], op.rows);
  const T identity = T{} + (op.product ? 1.0f : 0.0f);

  // The gradient is the same product taken over dual numbers, x + grad * epsilon.
  T before = identity, before_dual{};
  for (int64_t row = begin; row < end; ++row) {
    const T x = column.load(op.x, row);
    column.store(op.out, row, before);
    if (op.grad) {
      column.store(op.grad_x, row, before_dual);
      before_dual = before_dual * x + before * column.load(op.grad, row);
    }
    before = op.product ? before * x : before + x;
  }
  T after = identity, after_dual{};
  for (int64_t row = end - 1; row >= begin; --row) {
    const T x = column.load(op.x, row);
    before = column.load(op.out, row);
    column.store(op.out, row, op.product ? before * after : before + after);
    if (op.grad) {
      column.store(op.grad_x, row, column.load(op.grad_x, row) * after + before * after_dual);
      after_dual = after_dual * x + after * column.load(op.grad, row);
    }
    after = op.product ? after * x : after + x;
  }
}

}  // namespace rhkh
