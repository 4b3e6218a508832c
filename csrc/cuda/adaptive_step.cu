#include "cuda/warp.cuh"
#include "ops/adaptive_step.h"

namespace rhkh::cuda {
namespace {

__global__ void step_parameters(AdaptiveStep op) {
  const int64_t i = thread_in_grid();
  if (i >= op.size) return;
  float parameter = op.parameter[i], mean = op.mean[i], square = op.square[i];
  adaptive_step(*op.coefficients, op.grad[i], parameter, mean, square);
  op.parameter[i] = parameter;
  op.mean[i] = mean;
  op.square[i] = square;
}

}  // namespace

void run(Tag, const AdaptiveStep& op, const Launch& launch) {
  start(launch, step_parameters, thread_per_item(op.size), op);
}

}  // namespace rhkh::cuda
