#pragma once

#include "ops/activation.h"

namespace rhkh {

// One step's coefficients. They live on the device, so that a CUDA graph follows the schedule.
struct StepCoefficients {
  float rate, mean_decay, square_decay, square_weight, square_correction, epsilon, shrink;
};

// Adam, AdamW or Adagrad, in place: they differ only in the coefficients.
struct AdaptiveStep {
  int64_t rows, width;  // of grad
  const float* grad;
  // (rows), optional, checked by Python: the distinct rows to update. An id of -1 is padding.
  const int64_t* ids;
  const StepCoefficients* coefficients;
  float *parameter, *mean, *square;  // `mean` may be null if mean_decay is 0
};

struct AdaptiveSteps {
  int64_t count;
  const AdaptiveStep* steps;  // on the host
};
RHKH_KERNEL(AdaptiveSteps)

template <class T>
RHKH_INLINE void adaptive_step(const StepCoefficients& c, T grad, T& parameter, T& mean,
                               T& square) {
  mean = c.mean_decay * mean + (1.0f - c.mean_decay) * grad;
  square = c.square_decay * square + c.square_weight * grad * grad;
  const T spread = Math<T>::sqrt(square * c.square_correction) + c.epsilon;
  parameter = c.shrink * parameter - c.rate * mean / spread;
}

}  // namespace rhkh
