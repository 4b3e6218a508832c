// One launch updates many tensors. Most of a model's are so small that a launch for each would take
// longer than their work.
#include "cuda/warp.cuh"
#include "ops/adaptive_step.h"

namespace rhkh::cuda {
namespace {

constexpr int kMaxTensors = 32;  // these fit the 4 KiB of a kernel's arguments
constexpr int kItemsPerThread = 4;

struct Tensors {
  AdaptiveStep steps[kMaxTensors];
  int64_t block_ends[kMaxTensors];
};

__global__ void step_parameters(Tensors tensors) {
  int index = 0;
  while (blockIdx.x >= tensors.block_ends[index]) ++index;
  const AdaptiveStep op = tensors.steps[index];
  const int64_t block = blockIdx.x - (index ? tensors.block_ends[index - 1] : 0);
  const StepCoefficients coefficients = *op.coefficients;

  // All loads come first: the compiler cannot move one past a store that it might overlap.
  int64_t places[kItemsPerThread];
  float grad[kItemsPerThread], parameter[kItemsPerThread], mean[kItemsPerThread],
      square[kItemsPerThread];
#pragma unroll
  for (int i = 0; i < kItemsPerThread; ++i) {
    const int64_t item = (block * kItemsPerThread + i) * kBlockThreads + threadIdx.x;
    const int64_t at = places[i] = item >= op.rows * op.width ? -1
                                   : op.ids ? op.ids[item / op.width] * op.width + item % op.width
                                            : item;
    grad[i] = at < 0 ? 0.0f : op.grad[item];
    parameter[i] = at < 0 ? 0.0f : op.parameter[at];
    mean[i] = at < 0 || !op.mean ? 0.0f : op.mean[at];
    square[i] = at < 0 ? 0.0f : op.square[at];
  }
#pragma unroll
  for (int i = 0; i < kItemsPerThread; ++i) {
    if (places[i] < 0) continue;
    adaptive_step(coefficients, grad[i], parameter[i], mean[i], square[i]);
    op.parameter[places[i]] = parameter[i];
    if (op.mean) op.mean[places[i]] = mean[i];
    op.square[places[i]] = square[i];
  }
}

}  // namespace

void run(Tag, const AdaptiveSteps& op, const Launch& launch) {
  for (int64_t first = 0; first < op.count; first += kMaxTensors) {
    Tensors tensors{};
    int64_t blocks = 0;
    for (int i = 0; i < lesser(op.count - first, kMaxTensors); ++i) {
      const AdaptiveStep& step = tensors.steps[i] = op.steps[first + i];
      blocks += divide_up(step.rows * step.width, kItemsPerThread * kBlockThreads);
      tensors.block_ends[i] = blocks;
    }
    start(launch, step_parameters, {blocks}, tensors);
  }
}

}  // namespace rhkh::cuda
