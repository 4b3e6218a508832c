#include "ops/rhnn_aggregate.h"

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int kMaxVectors = kLanes == 16 ? 7 : 4;  // a vector of frequencies takes two registers
constexpr int64_t kLookAhead = 16;                 // entries

// Sums entries [begin, end) for `count` frequencies from `first`, into `out`.
template <int kVectors>
void sum_entries(const RhnnAggregate& op, int64_t begin, int64_t end, int64_t first, int64_t count,
                 float* out) {
  if constexpr (kVectors > 1) {
    if (count <= (kVectors - 1) * kLanes) {
      return sum_entries<kVectors - 1>(op, begin, end, first, count, out);
    }
  }
  const int64_t d = op.d, half = d / 2, last = count - (kVectors - 1) * kLanes;
  const auto load_pair = [&](const float* row, int v) __attribute__((always_inline)) {
    const int64_t lanes = v == kVectors - 1 ? last : kLanes;
    return Complex<Vec>{load(row + v * kLanes, lanes), load(row + half + v * kLanes, lanes)};
  };
  const auto prefetch = [&](const float* table, int64_t entry,
                            int side) __attribute__((always_inline)) {
    const float* row =
        table + op.indices[2 * lesser(entry + kLookAhead, op.entries - 1) + side] * d + first;
    RHKH_UNROLL
    for (int at = 0; at < kVectors * kLanes; at += 16) {
      __builtin_prefetch(row + at, 0, 2);
      __builtin_prefetch(row + half + at, 0, 2);
    }
  };
  const Ints is_real = first_lanes(first == 0);

  Complex<Vec> total[kVectors] = {};
  for (int64_t entry = begin; entry < end;) {
    const int32_t j = op.indices[2 * entry + 1];
    Complex<Vec> run[kVectors] = {};
    prefetch(op.right, entry, 1);
    do {
      prefetch(op.left, entry, 0);
      const float* row = op.left + op.indices[2 * entry] * d + first;
      const float weight = op.weights[entry];
      RHKH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Complex<Vec> x = load_pair(row, v);
        run[v].re += weight * x.re;
        run[v].im += weight * x.im;
      }
    } while (++entry < end && op.indices[2 * entry + 1] == j);
    RHKH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Complex<Vec> term = spectral_product(run[v], load_pair(op.right + j * d + first, v),
                                                 op.conjugate, v == 0 ? is_real : Ints{});
      total[v].re += term.re;
      total[v].im += term.im;
    }
  }
  // Imaginary parts are stored first. For odd d, that of pair 0 lands on the last real part, which
  // must then overwrite it.
  RHKH_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    store(out + first + half + v * kLanes, total[v].im, v == kVectors - 1 ? last : kLanes);
  }
  RHKH_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    store(out + first + v * kLanes, total[v].re, v == kVectors - 1 ? last : kLanes);
  }
}

void sum_piece(const RhnnAggregate& op, int64_t begin, int64_t end, float* out) {
  constexpr int64_t kStretch = kMaxVectors * kLanes;
  const int64_t pairs = (op.d + 1) / 2;
  for (int64_t first = 0; first < pairs; first += kStretch) {
    sum_entries<kMaxVectors>(op, begin, end, first, lesser(kStretch, pairs - first), out);
  }
}

}  // namespace

void run(Tag, const RhnnAggregate& op, const Launch& launch) {
  // The later pieces of long rows are summed first, so that all threads share a hub's work.
  const int64_t cuts = divide_up(op.entries, kRowPiece), d = op.d;
  float* pieces = launch.scratch<float>(cuts * d);
  parallel_ranges(cuts, 8, launch.threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t cut = begin; cut < end; ++cut) {
      const int64_t entry = cut * kRowPiece;
      const int64_t* row = op.offsets + row_of(op.offsets, op.rows, entry);
      if (entry < first_piece_end(row[0], row[1])) continue;
      sum_piece(op, entry, lesser(entry + kRowPiece, row[1]), pieces + cut * d);
    }
  });
  parallel_ranges(op.rows, rows_per_task(d), launch.threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      int64_t entry = first_piece_end(op.offsets[row], op.offsets[row + 1]);
      sum_piece(op, op.offsets[row], entry, op.out + row * d);
      for (; entry < op.offsets[row + 1]; entry += kRowPiece) {
        add_to(op.out + row * d, pieces + entry / kRowPiece * d, d);
      }
    }
  });
}

}  // namespace rhkh::RHKH_ISA
