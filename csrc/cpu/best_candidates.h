// The parts of finding a query's best candidates. None of them branches on a score, since such a
// branch is often mispredicted.
#pragma once

#include "cpu/simd.h"

namespace rhkh::RHKH_ISA {

// Maps floats to integers that have the same order, and back.
RHKH_INLINE uint32_t ordered(float score) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, score + 0.0f);  // -0 becomes 0
  return bits ^ (-(bits >> 31) | 0x80000000);
}
RHKH_INLINE float from_ordered(uint32_t bits) {
  return __builtin_bit_cast(float, bits ^ (-(~bits >> 31) | 0x80000000));
}

// A score and its candidate. The larger key ranks first, and 0 stands for no candidate.
using Key = uint64_t;

RHKH_INLINE Key key_of(float score, int64_t id) {
  return Key{ordered(score)} << 32 | ~static_cast<uint32_t>(id);
}
RHKH_INLINE float score_of(Key key) { return key ? from_ordered(key >> 32) : -kInfinity; }
RHKH_INLINE int64_t id_of(Key key) { return static_cast<int32_t>(~key); }

// Merges two falling runs, and writes the first `count` keys. It may read one key past each run.
inline void merge(const Key* a, const Key* a_end, const Key* b, const Key* b_end, Key* out,
                  int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const Key x = *a & -Key{a < a_end}, y = *b & -Key{b < b_end};
    const bool takes_a = x >= y;
    out[i] = x > y ? x : y;
    a += takes_a & (a < a_end);
    b += !takes_a;
  }
}

// Merges `count` new keys into the `k` best. `keys` and `spare` are overwritten, and each has room
// for count + k + 1 keys.
inline void keep_best(Key* best, int64_t k, Key* keys, Key* spare, int64_t count) {
  for (int64_t run = 1; run < count; run *= 2) {
    for (int64_t i = 0; i < count; i += 2 * run) {
      const int64_t middle = lesser(i + run, count), end = lesser(i + 2 * run, count);
      merge(keys + i, keys + middle, keys + middle, keys + end, spare + i, lesser(end - i, k));
      for (int64_t j = i + k; j < end; ++j) spare[j] = 0;
    }
    Key* const sorted = spare;
    spare = keys;
    keys = sorted;
  }
  __builtin_memcpy(spare, best, k * sizeof(Key));
  merge(spare, spare + k, keys, keys + count, best, k);
}

// Gives a value that at least `k` of a row's scores reach, and that few more do. It is -inf if the
// row has too few scores. `maxima` has room for a row.
//
// The row is dealt out into 4k groups. If k of their maxima reach a value, so do k scores.
inline float bar_of_best(const float* row, int64_t width, int64_t k, float* maxima) {
  const int64_t groups = lesser(round_up(4 * k, 16 * kLanes), width);
  fill(maxima, groups, -kInfinity);
  for (int64_t start = 0; start < width; start += groups) {
    const int64_t some = lesser(groups, width - start);
    for (int64_t i = 0; i < some; i += kLanes) {
      store(maxima + i, larger(load(maxima + i), load(row + start + i)));
    }
  }
  uint32_t bar = 0;
  for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
    const float trial = from_ordered(bar | bit);
    Ints reached{};
    for (int64_t i = 0; i < groups; i += kLanes) reached -= load(maxima + i) >= trial;
    const int64_t count = sum_lanes(reached);
    bar |= bit & -uint32_t{count >= k};
    if (count == k) break;
  }
  return bar > ordered(-kInfinity) ? from_ordered(bar) : -kInfinity;
}

}  // namespace rhkh::RHKH_ISA
