#pragma once

#include "ops/kernel.h"

namespace rhkh {

// out[p] = s b[p] Σ (1 + a[j]) x[j], over the other rows j of p's segment. The vectors a and b are
// the two halves of the row's slot's weights, and s is scale / sqrt(the number of those others).
// As in `LeaveOneOut`, x[p] does not reach out[p] even through rounding.
//
// Given `grad`, `out` receives the gradient of x, and `grad_weights` that of each row's a and b.
struct Bilinear {
  int64_t rows, segments, d, num_slots;
  const float *x, *weights;  // (rows, d) and (num_slots, 2 d)
  const int64_t* slots;      // (rows)
  const int64_t* offsets;    // (segments + 1), rising from 0 to rows
  float scale;
  const float* grad;          // (rows, d), optional
  float *out, *grad_weights;  // (rows, d) and (rows, 2 d)
};
RHKH_KERNEL(Bilinear)

// Computes one column of one segment. It reads the weights as two rows of d for each slot.
template <class Column>
RHKH_INLINE void scan(const Bilinear& op, int64_t segment, Column column) {
  using T = typename Column::Value;
  // The ids are clamped, because Python does not check them on a GPU.
  const int64_t begin = greater(op.offsets[segment], 0);
  const int64_t end = lesser(op.offsets[segment + 1], op.rows);
  const float scale = op.scale / __builtin_sqrtf(greater(end - begin - 1, 1));

  // The first pass leaves each row the sums over the rows before it, and the second pass adds the
  // rows after it. `pulled` sums the gradients of the other rows' sums.
  for (int pass = 0; pass < 2; ++pass) {
    T given{}, pulled{};
    for (int64_t i = 0; i < end - begin; ++i) {
      const int64_t row = pass ? end - 1 - i : begin + i;
      const int64_t slot = lesser(greater(op.slots[row], 0), op.num_slots - 1);
      const T x = column.load(op.x, row), a = 1 + column.load(op.weights, 2 * slot);
      const T b = scale * column.load(op.weights, 2 * slot + 1);
      if (!op.grad) {
        column.store(op.out, row, pass ? b * (column.load(op.out, row) + given) : given);
      } else {
        const T grad = column.load(op.grad, row);
        T all_pulled = pulled, all_given = given;
        if (pass) {
          all_pulled += column.load(op.grad_weights, 2 * row);
          all_given += column.load(op.grad_weights, 2 * row + 1);
          column.store(op.out, row, all_pulled * a);
        }
        column.store(op.grad_weights, 2 * row, pass ? all_pulled * x : pulled);
        column.store(op.grad_weights, 2 * row + 1, pass ? all_given * grad * scale : given);
        pulled += grad * b;
      }
      given += a * x;
    }
  }
}

}  // namespace rhkh
