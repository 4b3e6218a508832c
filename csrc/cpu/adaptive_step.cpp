#include "ops/adaptive_step.h"

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const AdaptiveStep& given, const Launch& launch) {
  parallel_ranges(given.size, 1 << 15, launch.threads, [&](int64_t begin, int64_t end, int) {
    const AdaptiveStep op = given;
    const StepCoefficients coefficients = *op.coefficients;
    for (int64_t i = begin; i < end; i += kLanes) {
      const int64_t left = end - i;
      Vec parameter = load(op.parameter + i, left);
      Vec mean = load(op.mean + i, left), square = load(op.square + i, left);
      adaptive_step(coefficients, load(op.grad + i, left), parameter, mean, square);
      store(op.parameter + i, parameter, left);
      store(op.mean + i, mean, left);
      store(op.square + i, square, left);
    }
  });
}

}  // namespace rhkh::RHKH_ISA
