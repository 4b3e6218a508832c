#include "cuda/warp.cuh"
#include "ops/adaptive_step.h"

namespace rhkh::cuda {
namespace {

__global__ void step_parameters(AdaptiveStep op) {
  const int64_t item = thread_in_grid();
  if (item >= op.rows * op.width) return;
  const int64_t i = op.ids ? op.ids[item / op.width] * op.width + item % op.width : item;
  float parameter = op.parameter[i], mean = op.mean ? op.mean[i] : 0, square = op.square[i];
  adaptive_step(*op.coefficients, op.grad[item], parameter, mean, square);
  op.parameter[i] = parameter;
  if (op.mean) op.mean[i] = mean;
  op.square[i] = square;
}

}  // namespace

void run(Tag, const AdaptiveStep& op, const Launch& launch) {
  start(launch, step_parameters, thread_per_item(op.rows * op.width), op);
}

}  // namespace rhkh::cuda
