#include "ops/circular_correlation.h"

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int kMostVectors = kLanes == 16 ? 13 : 6;  // two registers each

// kVectors vectors of out[k] = sum_i a[i] twice[i + k]. Stepping i by kLanes slides the window of
// `twice` by a whole vector, so each step loads one vector and reuses the rest.
template <int kVectors>
void correlate(const float* a, const float* twice, int64_t d, int64_t count, float* out) {
  if constexpr (kVectors > 1) {
    if (count <= (kVectors - 1) * kLanes) return correlate<kVectors - 1>(a, twice, d, count, out);
  }
  Vec sums[kVectors] = {};
  for (int64_t phase = 0; phase < lesser(kLanes, d); ++phase) {
    Vec window[kVectors];
    RHKH_UNROLL
    for (int v = 0; v < kVectors; ++v) window[v] = load(twice + phase + v * kLanes);
    // Unrolled by the window's length, so that sliding it only renames registers.
    for (int64_t i = phase; i < d;) {
      RHKH_UNROLL
      for (int step = 0; step < kVectors; ++step) {
        if (i >= d) break;
        const Vec factor = splat(a[i]);
        RHKH_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[v] += factor * window[(step + v) % kVectors];
        window[step] = load(twice + i + kVectors * kLanes);
        i += kLanes;
      }
    }
  }
  RHKH_UNROLL
  for (int v = 0; v < kVectors; ++v) store(out + v * kLanes, sums[v], count - v * kLanes);
}

}  // namespace

void run(Tag, const CircularCorrelation& op, const Launch& launch) {
  const int64_t d = op.d, vectors = divide_up(d, kLanes);
  if (d == 0) return;
  const int64_t stretch = divide_up(vectors, divide_up(vectors, kMostVectors)) * kLanes;
  const int64_t grain = rows_per_task(d * vectors);
  parallel_ranges(op.rows, 4 * grain, launch.threads, [&](int64_t begin, int64_t end, int) {
    float twice[2 * kMaxDirectWidth + 2 * kLanes] = {}, mirrored[kMaxDirectWidth];
    for (int64_t row = begin; row < end; ++row) {
      const float *a = op.a + row * d, *b = op.b + row * d;
      __builtin_memcpy(twice, b, d * sizeof(float));
      __builtin_memcpy(twice + d, b, d * sizeof(float));
      if (op.convolve) {  // a convolution is the correlation of a[-i]
        mirrored[0] = a[0];
        for (int64_t i = 1; i < d; ++i) mirrored[i] = a[d - i];
        a = mirrored;
      }
      for (int64_t k = 0; k < d; k += stretch) {
        correlate<kMostVectors>(a, twice + k, d, lesser(stretch, d - k), op.out + row * d + k);
      }
    }
  });
}

}  // namespace rhkh::RHKH_ISA
