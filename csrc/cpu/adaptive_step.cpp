#include "ops/adaptive_step.h"

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

// Updates `count` values, which start at `from` in the gradient and at `at` in the parameter.
void update(const AdaptiveStep op, int64_t from, int64_t at, int64_t count) {
  const StepCoefficients coefficients = *op.coefficients;
  for (int64_t left = count; left > 0; left -= kLanes, from += kLanes, at += kLanes) {
    Vec parameter = load(op.parameter + at, left);
    Vec mean = op.mean ? load(op.mean + at, left) : Vec{}, square = load(op.square + at, left);
    adaptive_step(coefficients, load(op.grad + from, left), parameter, mean, square);
    store(op.parameter + at, parameter, left);
    if (op.mean) store(op.mean + at, mean, left);
    store(op.square + at, square, left);
  }
}

void prefetch_row(const AdaptiveStep& op, int64_t id) {
  for (int64_t at = id * op.width; at < (id + 1) * op.width; at += 16) {
    __builtin_prefetch(op.parameter + at, 1);
    if (op.mean) __builtin_prefetch(op.mean + at, 1);
    __builtin_prefetch(op.square + at, 1);
  }
}

void take_step(const AdaptiveStep& op, const Launch& launch) {
  const int64_t grain = 2 * rows_per_task(op.width);
  parallel_ranges(op.rows, grain, launch.threads, [&](int64_t begin, int64_t end, int) {
    if (!op.ids) return update(op, begin * op.width, begin * op.width, (end - begin) * op.width);
    for (int64_t row = begin; row < end; ++row) {
      if (row + 2 < end && op.ids[row + 2] >= 0) prefetch_row(op, op.ids[row + 2]);
      if (op.ids[row] >= 0) update(op, row * op.width, op.ids[row] * op.width, op.width);
    }
  });
}

}  // namespace

void run(Tag, const AdaptiveSteps& op, const Launch& launch) {
  for (int64_t i = 0; i < op.count; ++i) take_step(op.steps[i], launch);
}

}  // namespace rhkh::RHKH_ISA
