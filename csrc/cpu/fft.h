// The transform of ops/fourier.h on kLanes rows at once, one to a lane. Each sample is then a whole
// vector, so the FFT is the textbook scalar one, with no shuffles.
#pragma once

#include "cpu/gemm.h"
#include "cpu/parallel.h"
#include "ops/rhnn_aggregate.h"

namespace rhkh::RHKH_ISA {

class Fft {
 public:
  // One row in each lane. There is room for 2d samples, which an odd d needs.
  struct Signal {
    Vec* samples;
    Vec* spare;
  };

  // Each worker may hold `signals` at a time.
  Fft(int64_t d, int signals, const Launch& launch);

  Signal load(int worker, int signal, const float* rows, int64_t count) const;
  void store(const Signal& signal, int64_t count, float* rows) const;

  // Both prefetch `input` and `output`, which the caller will touch next.
  void forward(Signal& signal, Upcoming input, Upcoming output) const;
  void inverse(Signal& signal, Upcoming input, Upcoming output) const;

 private:
  void complex_transform(Signal& signal, int64_t length, Upcoming input, Upcoming output) const;
  void to_hartley(Signal& signal) const;

  const int64_t d_;
  const int signals_;
  Complex<float>* const roots_;  // e^(-2 pi i k / d)
  const Slices<> buffers_;
};

}  // namespace rhkh::RHKH_ISA
