#include "cpu/fft.h"

#include "ops/circular_correlation.h"

namespace rhkh::RHKH_ISA {
namespace {

using Point = Complex<Vec>;

RHKH_INLINE Point operator+(Point a, Point b) { return {a.re + b.re, a.im + b.im}; }
RHKH_INLINE Point operator-(Point a, Point b) { return {a.re - b.re, a.im - b.im}; }
RHKH_INLINE Point operator*(Point a, float b) { return {a.re * b, a.im * b}; }
RHKH_INLINE Point operator*(Point a, Complex<float> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
RHKH_INLINE Point times_i(Point a) { return {-a.im, a.re}; }
RHKH_INLINE Point conjugate(Point a) { return {a.re, -a.im}; }

RHKH_INLINE void swap_buffers(Fft::Signal& signal) { signal = {signal.spare, signal.samples}; }

// One stage of Stockham's algorithm: joins `radix` transforms of `done` points into one, for each
// of `rest` interleaved sequences.
struct Stage {
  const Point* from;
  Point* to;
  int64_t radix, done, rest;
  const Complex<float>* roots;
  int64_t root_step;  // from one (radix * done)-th root of unity to the next
};

// Writes the DFT of `x` at intervals of `stride`. `turn` looks up the radix-th roots of unity.
template <int kRadix, class Turn>
RHKH_INLINE void butterfly(Point* x, int64_t radix, const Turn& turn, Point* out, int64_t stride) {
  if constexpr (kRadix == 2) {
    out[0] = x[0] + x[1];
    out[stride] = x[0] - x[1];
  } else if constexpr (kRadix == 4) {
    const Point even = x[0] + x[2], odd = x[1] + x[3];
    const Point near = x[0] - x[2], far = times_i(x[1] - x[3]);
    out[0] = even + odd;
    out[stride] = near - far;
    out[2 * stride] = even - odd;
    out[3 * stride] = near + far;
  } else {  // an odd radix multiplies sums of mirrored inputs by cosines, differences by sines
    Point total = x[0];
    for (int64_t r = 1; 2 * r < radix; ++r) {
      const Point sum = x[r] + x[radix - r];
      x[radix - r] = x[r] - x[radix - r];
      x[r] = sum;
      total = total + sum;
    }
    out[0] = total;
    for (int64_t q = 1; 2 * q < radix; ++q) {
      Point cosines = x[0], sines{};
      for (int64_t r = 1, power = q; 2 * r < radix;
           ++r, power += q - (power + q >= radix) * radix) {
        cosines = cosines + x[r] * turn(power).re;
        sines = sines + x[radix - r] * turn(power).im;
      }
      out[q * stride] = cosines + times_i(sines);
      out[(radix - q) * stride] = cosines - times_i(sines);
    }
  }
}

// kRadix is 0 for a prime that has no specialised code.
template <int kRadix>
void run_stage(const Stage stage, Prefetcher (&ahead)[2]) {
  const int64_t radix = kRadix ? kRadix : stage.radix, rest = stage.rest;
  const auto turn = [&](int64_t power) {
    return stage.roots[power * stage.done * stage.root_step];
  };
  for (int64_t j = 0; j < stage.done; ++j) {
    for (int64_t k = 0; k < rest; ++k) {
      for (Prefetcher& prefetcher : ahead) prefetcher.fetch_share();
      Point x[kRadix ? kRadix : kMaxDirectWidth];
      x[0] = stage.from[k + rest * radix * j];
      for (int64_t r = 1; r < radix; ++r) {
        x[r] = stage.from[k + rest * (r + radix * j)];
        if (j > 0) x[r] = x[r] * stage.roots[r * j * stage.root_step];
      }
      butterfly<kRadix>(x, radix, turn, stage.to + k + rest * j, rest * stage.done);
    }
  }
}

int64_t next_radix(int64_t length) {
  if (length % 4 == 0) return 4;
  int64_t radix = 2;
  while (length % radix) ++radix;
  return radix;
}

}  // namespace

Fft::Fft(int64_t d, int signals, const Launch& launch)
    : d_(d),
      signals_(signals),
      roots_(launch.scratch<Complex<float>>(d)),
      buffers_(launch, 2 * signals * launch.threads, 2 * d * kLanes) {
  for (int64_t k = 0; k < d; ++k) {
    const double angle = -2 * 3.14159265358979323846 * k / d;
    roots_[k] = {static_cast<float>(__builtin_cos(angle)),
                 static_cast<float>(__builtin_sin(angle))};
  }
}

Fft::Signal Fft::load(int worker, int signal, const float* rows, int64_t count) const {
  const int64_t slice = 2 * (worker * signals_ + signal);
  rows_to_lanes(rows, count, d_, d_, buffers_[slice]);
  return {reinterpret_cast<Vec*>(buffers_[slice]), reinterpret_cast<Vec*>(buffers_[slice + 1])};
}

void Fft::store(const Signal& signal, int64_t count, float* rows) const {
  lanes_to_rows(reinterpret_cast<const float*>(signal.samples), count, d_, rows, d_);
}

void Fft::complex_transform(Signal& signal, int64_t length, Upcoming input, Upcoming output) const {
  Prefetcher ahead[2] = {{input, divide_up(length, 2)}, {output, divide_up(length, 2)}};
  for (int64_t done = 1; done < length;) {
    const int64_t radix = next_radix(length / done);
    const Stage stage{reinterpret_cast<Point*>(signal.samples),
                      reinterpret_cast<Point*>(signal.spare),
                      radix,
                      done,
                      length / done / radix,
                      roots_,
                      d_ / done / radix};
    switch (radix) {
      case 2:
        run_stage<2>(stage, ahead);
        break;
      case 3:
        run_stage<3>(stage, ahead);
        break;
      case 4:
        run_stage<4>(stage, ahead);
        break;
      case 5:
        run_stage<5>(stage, ahead);
        break;
      default:
        run_stage<0>(stage, ahead);
    }
    swap_buffers(signal);
    done *= radix;
  }
}

void Fft::forward(Signal& signal, Upcoming input, Upcoming output) const {
  const int64_t d = d_, half = d / 2;
  const bool is_even = d % 2 == 0;
  // An even signal is read as half as many complex points. An odd one gets imaginary parts of 0.
  if (!is_even) {
    for (int64_t t = 0; t < d; ++t)
      reinterpret_cast<Point*>(signal.spare)[t] = {signal.samples[t], Vec{}};
    swap_buffers(signal);
  }
  complex_transform(signal, is_even ? half : d, input, output);

  const Point* z = reinterpret_cast<Point*>(signal.samples);
  Vec* out = signal.spare;
  const float real_scale = __builtin_sqrt(1.0 / d), scale = __builtin_sqrt(2.0 / d);
  out[0] = (is_even ? z[0].re + z[0].im : z[0].re) * real_scale;
  if (is_even) out[half] = (z[0].re - z[0].im) * real_scale;
  for (int64_t k = 1; 2 * k < d; ++k) {
    Point bin = z[k] * scale;
    if (is_even) {  // separates the transforms of the even and odd samples, then combines them
      const Point mirror = conjugate(z[half - k]);
      bin = (z[k] + mirror - times_i(z[k] - mirror) * roots_[k]) * (scale / 2);
    }
    out[k] = bin.re;
    out[half + k] = bin.im;
  }
  swap_buffers(signal);
}

// The Hartley transform is `forward` and then this rotation, and it is its own inverse.
void Fft::inverse(Signal& signal, Upcoming input, Upcoming output) const {
  to_hartley(signal);
  forward(signal, input, output);
  to_hartley(signal);
}

void Fft::to_hartley(Signal& signal) const {
  constexpr float kRootHalf = 0.70710678f;
  const int64_t d = d_, half = d / 2;
  const Vec* in = signal.samples;
  Vec* out = signal.spare;
  out[0] = in[0];
  out[half] = in[half];
  for (int64_t k = 1; 2 * k < d; ++k) {
    out[k] = (in[k] - in[half + k]) * kRootHalf;
    out[d - k] = (in[k] + in[half + k]) * kRootHalf;
  }
  swap_buffers(signal);
}

}  // namespace rhkh::RHKH_ISA
