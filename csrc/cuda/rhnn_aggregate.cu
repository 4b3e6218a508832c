// A warp sums one piece of one row, each lane a few frequencies of it. A row's first piece goes
// straight to the output; the later pieces of long rows go to scratch and are folded in afterwards.
#include "cuda/warp.cuh"
#include "ops/rhnn_aggregate.h"

namespace rhkh::cuda {
namespace {

constexpr int kEntriesInFlight = 4;
constexpr int kThreads = 64;  // a block lasts as long as its longest row, so it holds few
constexpr int64_t kFoldWidth = 256;

// Describes the piece that starts at a multiple of kRowPiece. Its row's later pieces are
// [first, end).
struct Cut {
  int64_t row, first, end;
};

struct Pieces {
  int64_t count;
  Cut* cuts;    // (count)
  float* sums;  // (count, d)
};

template <int kWidth>
using Spectrum = Complex<Floats<kWidth>>;

template <int kWidth>
RHKH_DEVICE Spectrum<kWidth> load_spectrum(const float* pair, int64_t d) {
  return {*reinterpret_cast<const Floats<kWidth>*>(pair),
          *reinterpret_cast<const Floats<kWidth>*>(pair + d / 2)};
}

// Sums the entries [begin, end), for the kWidth frequencies from k.
template <int kWidth>
RHKH_DEVICE Spectrum<kWidth> sum_entries(const RhnnAggregate& op, int64_t begin, int64_t end,
                                         int64_t k) {
  Spectrum<kWidth> total{}, run{};
  for (int64_t batch = begin; batch < end; batch += kLanes) {
    // Each lane reads one entry. Only the last of a run of equal j keeps its j.
    const int count = lesser(end - batch, kLanes);
    const int64_t entry = batch + min(lane(), count - 1);
    const int32_t own_i = op.indices[2 * entry], j = op.indices[2 * entry + 1];
    const int32_t own_j = entry + 1 < end && op.indices[2 * entry + 3] == j ? -1 : j;
    const float own_weight = op.weights[entry];

    for (int first = 0; first < count; first += kEntriesInFlight) {
      Spectrum<kWidth> left[kEntriesInFlight], right[kEntriesInFlight];
      int32_t js[kEntriesInFlight];
#pragma unroll
      for (int e = 0; e < kEntriesInFlight; ++e) {
        const int32_t i = __shfl_sync(kAllLanes, own_i, first + e);
        js[e] = __shfl_sync(kAllLanes, own_j, first + e);
        left[e] = load_spectrum<kWidth>(op.left + i * op.d + k, op.d);
        right[e] = {};
        if (js[e] >= 0) right[e] = load_spectrum<kWidth>(op.right + js[e] * op.d + k, op.d);
      }
#pragma unroll
      for (int e = 0; e < kEntriesInFlight; ++e) {
        const float weight = __shfl_sync(kAllLanes, own_weight, first + e);
        if (first + e >= count) continue;
#pragma unroll
        for (int f = 0; f < kWidth; ++f) {
          run.re.at[f] += weight * left[e].re.at[f];
          run.im.at[f] += weight * left[e].im.at[f];
        }
        if (js[e] < 0) continue;
#pragma unroll
        for (int f = 0; f < kWidth; ++f) {
          const auto product = spectral_product<float>({run.re.at[f], run.im.at[f]},
                                                       {right[e].re.at[f], right[e].im.at[f]},
                                                       op.conjugate, f == 0 && k == 0);
          total.re.at[f] += product.re;
          total.im.at[f] += product.im;
        }
        run = {};
      }
    }
  }
  return total;
}

// The later pieces come first in the grid, since they take longest.
template <int kWidth>
__global__ void __launch_bounds__(kThreads) sum_pieces(RhnnAggregate op, Pieces pieces) {
  const int64_t item = warp_in_grid();
  if (item >= pieces.count + op.rows) return;
  const bool is_later = item < pieces.count;
  const int64_t row =
      is_later ? row_of(op.offsets, op.rows, item * kRowPiece) : item - pieces.count;
  const int64_t row_end = op.offsets[row + 1];
  int64_t begin = op.offsets[row], end = first_piece_end(begin, row_end);
  float* out = op.out + row * op.d;
  if (is_later) {
    const bool exists = item * kRowPiece >= end && item * kRowPiece < row_end;
    if (lane() == 0 && blockIdx.y == 0) {
      pieces.cuts[item] = {row, end / kRowPiece, exists ? divide_up(row_end, kRowPiece) : 0};
    }
    if (!exists) return;
    begin = item * kRowPiece;
    end = lesser(begin + kRowPiece, row_end);
    out = pieces.sums + item * op.d;
  }

  // Spare lanes repeat the last one's work, since all must take part in the shuffles.
  const int64_t k = (int64_t{blockIdx.y} * kLanes + lane()) * kWidth, pairs = (op.d + 1) / 2;
  const auto total = sum_entries<kWidth>(op, begin, end, lesser(k, pairs - kWidth));
  if (k >= pairs) return;
  *reinterpret_cast<Floats<kWidth>*>(out + k) = total.re;
  if (k > 0 || op.d % 2 == 0) *reinterpret_cast<Floats<kWidth>*>(out + op.d / 2 + k) = total.im;
}

// One level of a tree: adds up to kFoldWidth sums that lie `stride` pieces apart into the first of
// them or, if they are all that is left of their row, into the output.
__global__ void fold_pieces(RhnnAggregate op, Pieces pieces, int64_t stride) {
  const int64_t piece = warp_in_grid(), span = stride * kFoldWidth;
  if (piece >= pieces.count) return;
  const Cut cut = pieces.cuts[piece];
  const bool is_finished = stride > 1 && cut.end - cut.first <= stride;
  if (cut.end == 0 || is_finished || ((piece - cut.first) & (span - 1)) != 0) return;
  const int64_t col = int64_t{blockIdx.y} * kLanes + lane(), end = lesser(piece + span, cut.end);
  if (col >= op.d) return;
  float sum = 0.0f;
#pragma unroll 16
  for (int64_t other = piece; other < end; other += stride) sum += pieces.sums[other * op.d + col];
  if (cut.end - cut.first <= span) {
    op.out[cut.row * op.d + col] += sum;
  } else {
    pieces.sums[piece * op.d + col] = sum;
  }
}

bool is_aligned(const float* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

}  // namespace

void run(Tag, const RhnnAggregate& op, const Launch& launch) {
  if (op.rows == 0 || op.d == 0) return;
  const int64_t count = op.entries > kRowPiece ? divide_up(op.entries, kRowPiece) : 0;
  const Pieces pieces{count, launch.scratch<Cut>(count), launch.scratch<float>(count * op.d)};

  const bool is_wide =
      op.d % 8 == 0 && is_aligned(op.left) && is_aligned(op.right) && is_aligned(op.out);
  const Grid grid{divide_up(count + op.rows, kThreads / kLanes),
                  divide_up((op.d + 1) / 2, kLanes * (is_wide ? 4 : 1)), 1, kThreads};
  start(launch, is_wide ? sum_pieces<4> : sum_pieces<1>, grid, op, pieces);

  const Grid fold_grid{warp_per_item(count).x, divide_up(op.d, kLanes)};
  for (int64_t stride = 1; stride < count; stride *= kFoldWidth) {
    start(launch, fold_pieces, fold_grid, op, pieces, stride);
  }
}

}  // namespace rhkh::cuda
