// What the forward and backward kernels share: the two halves of each pre-activation, and a product
// whose left operand is made in registers.
#pragma once

#include "cuda/pack.cuh"
#include "ops/nconve_scores.h"

namespace rhkh::cuda::nconve {

constexpr int kBlockRows = kBlockWarps * kSide;
constexpr int kSlabFragments = 14;  // the sums for 224 columns fit the registers
constexpr int kSlabColumns = kSlabFragments * kSide;
using Slab = Fragment[kSlabFragments];

// Each context and each shift after the convolution, with half of its bias.
struct Halves {
  const float* images;  // the contexts', then the shifts' filled up with zeros
  float* maps;          // a row of `stride` for each image
  const float* scales;  // optional: each context's channel_scale, laid out like its map
  const int* lists;     // each context's, or -1 for padding
  int contexts, candidates, stride;
  Activation activation;

  // A lane's four columns of a fragment lie side by side, for one load.
  static RHKH_DEVICE int place(int feature) {
    return (feature & ~14) | (feature & 6) << 1 | (feature & 8) >> 2;
  }

  RHKH_DEVICE int shift_row(int list, int candidate) const {
    return contexts + list * candidates + candidate;
  }

  // Two special-function instructions, and no sum is too large for them.
  RHKH_DEVICE float activated(float x) const {
    if (activation != Activation::kTanh) return activate(Activation::kRelu, x);
    return 1.0f - 2.0f * fast_reciprocal(1.0f + fast_exp(2.0f * x));
  }
};

// Convolves the contexts and the shifts into the call's scratch memory.
Halves convolve_halves(const NConvETerms& terms, const Launch& launch);

// A lane's share of a fragment of features, before its last steps.
struct Preactivations {
  Fragment sums, scales;

  // For the lane's two terms, the 16 features from `first`.
  static RHKH_DEVICE Preactivations load(const Halves& halves, const int (&contexts)[2],
                                         const int (&shift_rows)[2], int first) {
    const auto four = [&](const float* rows, int row) {
      const float* at = rows + int64_t{row} * halves.stride + first + 2 * Fragment::first_column();
      return *reinterpret_cast<const Floats<4>*>(at);
    };
    Preactivations out;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Floats<4> a = four(halves.maps, contexts[half]),
                      b = four(halves.maps, shift_rows[half]);
      const Floats<4> scale =
          halves.scales ? four(halves.scales, contexts[half]) : Floats<4>{{1, 1, 1, 1}};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int i = j / 2 * 4 + half * 2 + j % 2;
        out.sums.at[i] = a.at[j] + b.at[j];
        out.scales.at[i] = scale.at[j];
      }
    }
    return out;
  }

  RHKH_DEVICE Fragment features(const Halves& halves) const {
    Fragment out;
#pragma unroll
    for (int i = 0; i < Fragment::kSize; ++i)
      out.at[i] = halves.activated(sums.at[i]) * scales.at[i];
    return out;
  }
};

constexpr int kRingStages = 3;
constexpr int kRingSteps = 2;  // of 16 along the sum, in a stage

template <Precision kPrecision>
using RingStage = Packed<kPrecision>[kRingSteps][kSlabFragments];

// Blocks of kBlockRows rows along x, slabs of `columns` along y.
template <Precision kPrecision>
Grid product_grid(int64_t rows, int64_t columns, int64_t splits = 1) {
  const int64_t shared_bytes = kRingStages * sizeof(RingStage<kPrecision>);
  return {divide_up(rows, kBlockRows),
          divide_up(columns, kSlabColumns),
          splits,
          kBlockThreads,
          shared_bytes,
          true};
}

// slab += finish(load(step)) times the block's slab of `right`'s rows, transposed, for the steps
// [begin, end). The whole block calls it. Each step is loaded while the last one is multiplied.
template <Precision kPrecision, class Load, class Finish>
RHKH_DEVICE void multiply_made(Slab& slab, const PackedMatrix<kPrecision>& right, int begin,
                               int end, Load load, Finish finish) {
  if (begin >= end) return;
  auto* ring = shared_memory<RingStage<kPrecision>>();
  const int top = blockIdx.y * kSlabColumns;
  const int fragments = min(kSlabFragments, (right.rows - top + kSide - 1) / kSide);
  const auto fetch = [&](int first, int slot) {
#pragma unroll 1
    for (int j = warp_in_block(); j < fragments; j += kBlockWarps) {
      for (int step = 0; step < min(kRingSteps, end - first); ++step) {
        const auto& from = right.fragments[right.index(top + j * kSide, first + step)];
#pragma unroll
        for (int word = 0; word < Packed<kPrecision>::kWords; ++word) {
          copy_async(&ring[slot][step][j].words[word][lane()], &from.words[word][lane()]);
        }
      }
    }
    commit_copies();
  };

  for (int slot = 0; slot < kRingStages - 1; ++slot) fetch(begin + slot * kRingSteps, slot);
  auto ahead = load(begin);
  for (int first = begin, slot = 0; first < end; first += kRingSteps) {
    wait_for_copies<kRingStages - 2>();
    __syncthreads();  // this stage is in, and the last one is read
    fetch(first + (kRingStages - 1) * kRingSteps, (slot + kRingStages - 1) % kRingStages);
#pragma unroll 1
    for (int step = 0; step < min(kRingSteps, end - first); ++step) {
      const auto left = Operand<kPrecision>::of(finish(ahead));
      ahead = load(min(first + step + 1, end - 1));
#pragma unroll
      for (int j = 0; j < kSlabFragments; ++j) {
        // Nobody reads the fragments past the last. Float32 has the registers for only a few
        // products at a time, and these branches keep the compiler from interleaving more.
        const bool is_fence = kPrecision == Precision::kFloat32 ? j % 2 : j % 6 == 1 && j > 1;
        if (is_fence && j >= fragments) break;
        multiply_add(slab[j], left, ring[slot][step][j].load());
      }
    }
    slot = (slot + 1) % kRingStages;
  }
}

// Calls visit(value, half, column) on this lane's share of the block's slab, up to column `width`.
template <class Visit>
RHKH_DEVICE void for_each_sum(const Slab& slab, int width, Visit visit) {
#pragma unroll
  for (int j = 0; j < kSlabFragments; ++j) {
#pragma unroll
    for (int i = 0; i < Fragment::kSize; ++i) {
      const int column = blockIdx.y * kSlabColumns + j * kSide + Fragment::column(i);
      if (column < width) visit(slab[j].at[i], Fragment::half(i), column);
    }
  }
}

}  // namespace rhkh::cuda::nconve
