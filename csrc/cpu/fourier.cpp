#include "ops/fourier.h"

#include "cpu/fft.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const Fourier& op, const Launch& launch) {
  const int64_t d = op.d;
  const Fft fft(d, 1, launch);
  parallel_ranges(
      op.rows, 16 * kLanes, launch.threads, [&](int64_t begin, int64_t end, int worker) {
        for (int64_t row = begin; row < end; row += kLanes) {
          const int64_t count = lesser(kLanes, end - row), next = row + count;
          Fft::Signal signal = fft.load(worker, 0, op.x + row * d, count);
          const Upcoming output{op.out + row * d, count * d};
          const Upcoming input{op.x + next * d, lesser(kLanes, op.rows - next) * d};
          op.inverse ? fft.inverse(signal, input, output) : fft.forward(signal, input, output);
          fft.store(signal, count, op.out + row * d);
        }
      });
}

}  // namespace rhkh::RHKH_ISA
