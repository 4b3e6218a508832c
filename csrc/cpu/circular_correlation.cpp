// Computes eq. 1 by two transforms, a product and an inverse transform, all within the L1 cache.
#include "ops/circular_correlation.h"

#include "cpu/fft.h"

namespace rhkh::RHKH_ISA {
namespace {

// The spectra are orthonormal, so each product is rescaled to that of unscaled DFTs.
void multiply_spectra(Vec* a, const Vec* b, int64_t d, bool conjugate) {
  const int64_t half = d / 2;
  const float real_scale = __builtin_sqrt(d), scale = __builtin_sqrt(d / 2.0);
  a[0] *= b[0] * real_scale;
  if (d % 2 == 0) a[half] *= b[half] * real_scale;
  for (int64_t k = 1; 2 * k < d; ++k) {
    const auto product =
        spectral_product<Vec>({a[k], a[half + k]}, {b[k], b[half + k]}, conjugate, false);
    a[k] = product.re * scale;
    a[half + k] = product.im * scale;
  }
}

}  // namespace

void run(Tag, const CircularCorrelation& op, const Launch& launch) {
  const int64_t d = op.d;
  if (d == 0) return;
  const Fft fft(d, 2, launch);
  parallel_ranges(op.rows, 8 * kLanes, launch.threads, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t row = begin; row < end; row += kLanes) {
      const int64_t count = lesser(kLanes, end - row), next = row + count;
      const int64_t next_size = lesser(kLanes, op.rows - next) * d;
      Fft::Signal a = fft.load(worker, 0, op.a + row * d, count);
      fft.forward(a, {op.a + next * d, next_size}, {});
      Fft::Signal b = fft.load(worker, 1, op.b + row * d, count);
      fft.forward(b, {op.b + next * d, next_size}, {});
      multiply_spectra(a.samples, b.samples, d, !op.convolve);
      fft.inverse(a, {}, {op.out + row * d, count * d});
      fft.store(a, count, op.out + row * d);
    }
  });
}

}  // namespace rhkh::RHKH_ISA
