// Vectors of the width that this file is being compiled for. Everything lives in that instruction
// set's own namespace, and no standard-library template is used: the linker could otherwise give
// a baseline caller the AVX-512 copy of a function.
#pragma once

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "ops/activation.h"

namespace rhkh::RHKH_ISA {

// RHKH_ZIP lists the lanes that interleave two vectors, from lane n of each.
#if defined(__AVX512F__)
constexpr int kLanes = 16;
#define RHKH_ZIP(n) RHKH_ZIP4(n), RHKH_ZIP4(n + 2), RHKH_ZIP4(n + 4), RHKH_ZIP4(n + 6)
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#define RHKH_ZIP(n) RHKH_ZIP4(n), RHKH_ZIP4(n + 2)
#else
constexpr int kLanes = 4;
#define RHKH_ZIP(n) RHKH_ZIP4(n)
#endif
#define RHKH_ZIP4(n) n, n + kLanes, n + 1, n + 1 + kLanes
#ifdef __clang__
#define RHKH_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define RHKH_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Ints{__VA_ARGS__})
#endif
#define RHKH_UNROLL _Pragma("GCC unroll 16")

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));  // comparisons give 0 or -1
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr float kInfinity = __builtin_inff();

RHKH_INLINE Vec splat(float x) { return x - Vec{}; }

RHKH_INLINE Ints lane_ids() {
  Ints ids{};
  RHKH_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) ids[lane] = lane;
  return ids;
}

RHKH_INLINE Ints first_lanes(int64_t count) {
  return lane_ids() < static_cast<int32_t>(lesser(count, kLanes));
}

RHKH_INLINE Vec load(const float* from) {
  Vec x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

RHKH_INLINE void store(float* to, Vec x) { __builtin_memcpy(to, &x, sizeof x); }

// These touch only the first `count` lanes, and `count` may exceed kLanes. Other lanes load as 0.
RHKH_INLINE Vec load(const float* from, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
  Vec x{};
  for (int lane = 0; lane < count; ++lane) x[lane] = from[lane];
  return x;
#endif
}

RHKH_INLINE void store(float* to, Vec x, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(to, x);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, x);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, (__m256i)first_lanes(count), x);
#else
  for (int lane = 0; lane < count; ++lane) to[lane] = x[lane];
#endif
}

RHKH_INLINE void fill(float* to, int64_t count, float value) {
  for (int64_t i = 0; i < count; i += kLanes) store(to + i, splat(value), count - i);
}

RHKH_INLINE void add_to(float* to, const float* from, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store(to + i, load(to + i, count - i) + load(from + i, count - i), count - i);
  }
}

RHKH_INLINE Vec zip_low(Vec a, Vec b) { return RHKH_SHUFFLE(a, b, RHKH_ZIP(0)); }
RHKH_INLINE Vec zip_high(Vec a, Vec b) { return RHKH_SHUFFLE(a, b, RHKH_ZIP(kLanes / 2)); }

RHKH_INLINE Vec reversed(Vec x) {
  Vec out{};
  RHKH_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) out[lane] = x[kLanes - 1 - lane];
  return out;
}

RHKH_INLINE float sum_lanes(Vec x) {
  RHKH_UNROLL
  for (int left = kLanes; left > 1; left /= 2) x = zip_low(x, x) + zip_high(x, x);
  return x[0];
}

RHKH_INLINE int32_t sum_lanes(Ints x) {
  int32_t sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += x[lane];
  return sum;
}

RHKH_INLINE bool any(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask);
#else
  return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

// Gives a bit for each lane in which a > b.
RHKH_INLINE uint32_t lanes_above(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)(a > b));
#else
  const Ints bits = (a > b) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

RHKH_INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

// Transposes a square by interleaving its two halves log2(kLanes) times.
RHKH_INLINE void transpose(Vec (&square)[kLanes]) {
  RHKH_UNROLL
  for (int left = kLanes; left > 1; left /= 2) {
    Vec zipped[kLanes];
    RHKH_UNROLL
    for (int row = 0; row < kLanes / 2; ++row) {
      zipped[2 * row] = zip_low(square[row], square[row + kLanes / 2]);
      zipped[2 * row + 1] = zip_high(square[row], square[row + kLanes / 2]);
    }
    RHKH_UNROLL
    for (int row = 0; row < kLanes; ++row) square[row] = zipped[row];
  }
}

// Holds e^x as power * (1 + rest), where power is a power of two. x must lie in [-87, 88].
struct SplitExp {
  Vec power, rest;
};

RHKH_INLINE SplitExp split_exp(Vec x) {
  constexpr float kRounder = 12582912.0f + 127;  // leaves round(y) + 127 in the low mantissa bits
  const Vec shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2 in two parts
  Vec series = r * (1.0f / 5040) + 1.0f / 720;
  series = (((series * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f;
  return {(Vec)((Bits)shifted << 23), series * (r * r) + r};
}

// x must be at most 88. The result is 0 instead of a denormal, and a NaN stays a NaN.
RHKH_INLINE Vec exp(Vec x) {
  const SplitExp e = split_exp(x);
  return x < -87.0f ? Vec{} : e.power * e.rest + e.power;
}

// x must be finite and at least 1.
RHKH_INLINE Vec log(Vec x) {
  const Ints power = ((Ints)x - 0x3F3504F3) >> 23;  // leaves a factor between 1/sqrt(2) and sqrt(2)
  const Vec factor = (Vec)((Ints)x - (power << 23));
  const Vec t = (factor - 1) / (factor + 1), square = t * t;
  const Vec series = ((square * (2.0f / 7) + 2.0f / 5) * square + 2.0f / 3) * square + 2;
  return __builtin_convertvector(power, Vec) * 0.693147181f + series * t;
}

}  // namespace rhkh::RHKH_ISA

template <>
struct rhkh::Math<rhkh::RHKH_ISA::Vec> {
  using Vec = RHKH_ISA::Vec;

  // Computed from e^2x - 1, so that the relative error stays small near 0.
  RHKH_INLINE static Vec tanh(Vec x) {
    const Vec limit = RHKH_ISA::splat(10.0f);  // tanh rounds to 1 well before
    x = limit < x ? limit : x;
    x = -limit > x ? -limit : x;
    const auto e = RHKH_ISA::split_exp(x + x);
    const Vec grown = e.power * e.rest + (e.power - 1.0f);
    return grown / (grown + 2.0f);
  }

  RHKH_INLINE static Vec sqrt(Vec x) {
#if defined(__AVX512F__)
    return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
    return _mm256_sqrt_ps(x);
#else
    for (int lane = 0; lane < RHKH_ISA::kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
    return x;
#endif
  }
};
