// The tile that softmax_loss, rank and topk share.
//
// A block owns 128 rows of one matrix, 16 to a warp, and sweeps over panels of another. Panels
// stream through shared memory. A warp's own rows are nobody else's, so they are left to the L1
// cache, and no width is too large.
#pragma once

#include "cuda/pack.cuh"

namespace rhkh::cuda {

constexpr int kTileRows = kBlockWarps * kSide;

// Three float32 stages of seven steps fit the 99 KiB that a block may have on every GPU from sm_80
// on, and the sums for two stages, 224 columns, fit the registers.
constexpr int kStages = 3;
constexpr int kStageSteps = 7;
constexpr int kSlabStages = 2;
constexpr int kSlabSteps = kSlabStages * kStageSteps;

// A warp's 16 rows against one panel, and against one slab of columns.
using Tile = Fragment[kPanelFragments];
using Slab = Fragment[kSlabSteps];

// Divides the work among blocks. The grid's x covers the owned rows. Its y splits the panels into
// runs, so that even a few rows fill the device. Its z covers slabs of columns, if the swept matrix
// has its transposed form.
template <Precision kPrecision>
struct SweepPlan {
  using Stage = Packed<kPrecision>[kStageSteps][kPanelFragments];

  PackedMatrix<kPrecision> owned, swept;
  int panels_per_split;

  SweepPlan(const PackedMatrix<kPrecision>& owned, const PackedMatrix<kPrecision>& swept)
      : owned(owned), swept(swept), panels_per_split(swept.panels) {
    const int64_t processors = device_attribute(cudaDevAttrMultiProcessorCount);
    const auto duration = [&](int64_t panels) {
      constexpr int64_t kSetupInPanels = 2;
      const int64_t blocks = tiles() * slabs() * divide_up(swept.panels, panels);
      return divide_up(blocks, processors) * (panels + kSetupInPanels);
    };
    for (int64_t splits = 2; splits <= lesser(processors, swept.panels); ++splits) {
      const int64_t panels = divide_up(swept.panels, splits);
      // Each split has results to store and join, so it must gain something.
      if (duration(panels) < 0.96 * duration(panels_per_split)) panels_per_split = panels;
    }
  }

  int64_t tiles() const { return divide_up(owned.rows, kTileRows); }
  int64_t splits() const { return divide_up(swept.panels, panels_per_split); }
  int64_t slabs() const { return swept.transposed ? divide_up(swept.steps, kSlabSteps) : 1; }
  Grid grid(int64_t spare_bytes = 0) const {
    const int64_t shared_bytes = kStages * sizeof(Stage) + spare_bytes;
    return {tiles(), splits(), slabs(), kBlockThreads, shared_bytes, true};
  }
};

// How many owned rows to sweep at a time, for their scratch memory to stay in the L2 cache.
inline int64_t rows_per_batch(int64_t rows, int64_t bytes_per_row) {
  const int64_t tiles = device_attribute(cudaDevAttrL2CacheSize) / (bytes_per_row * kTileRows);
  return lesser(rows, greater(tiles, 1) * kTileRows);
}

// Holds a block's progress. For each panel, all its threads call `multiply` and then, if the swept
// matrix has its transposed form, `accumulate`, which needs kWithSlab.
template <Precision kPrecision, bool kWithSlab = false>
class Sweep {
 public:
  RHKH_DEVICE explicit Sweep(const SweepPlan<kPrecision>& plan)
      : plan_(plan), fetch_panel_(first_panel()) {
    for (int slot = 0; slot < kStages - 1; ++slot) fetch(slot);
  }

  RHKH_DEVICE int first_panel() const { return blockIdx.y * plan_.panels_per_split; }
  RHKH_DEVICE int end_panel() const {
    return min(first_panel() + plan_.panels_per_split, plan_.swept.panels);
  }
  // Counts a panel's rows, without the zeros that pad the last panel.
  RHKH_DEVICE int length(int panel) const {
    return min(plan_.swept.rows - panel * kPanelRows, kPanelRows);
  }

  // This lane's two owned rows.
  RHKH_DEVICE int row(int half) const { return top() + Fragment::row(half); }
  RHKH_DEVICE bool has_row(int half) const { return row(half) < plan_.owned.rows; }

  // The shared memory that SweepPlan::grid was asked to add.
  template <class T>
  RHKH_DEVICE T* spare_memory() const {
    return reinterpret_cast<T*>(shared_memory<Stage>() + kStages);
  }

  // tile = the owned rows times the next panel's, transposed.
  template <bool kMirrored = false>
  RHKH_DEVICE void multiply(Tile& tile) {
#pragma unroll
    for (Fragment& fragment : tile) fragment = {};
    const int steps = plan_.owned.steps;
    const auto* own = plan_.owned.fragments + plan_.owned.index(is_idle() ? 0 : top(), 0);
    Operand<kPrecision> ahead = own->load();
    for (int first = 0; first < steps; first += kStageSteps) {
      const Stage& stage = next_stage();
      const int count = is_idle() ? 0 : min(kStageSteps, steps - first);
#pragma unroll(kIsFloat32 ? 1 : kStageSteps)
      for (int step = 0; step < kStageSteps; ++step) {
        if (step == count) break;
        const Operand<kPrecision> left = ahead;
        if (first + step + 1 < steps) own += kPanelFragments;
        ahead = own->load();
#pragma unroll
        for (int j = 0; j < kPanelFragments; ++j) {
          if (kIsCrowded && j == 2 && plan_.swept.rows <= 2 * kSide) break;
          multiply_add<kMirrored>(tile[j], left, stage[step][j].load());
        }
      }
    }
  }

  // slab += weights times the same panel. Steps past the matrix's width add up values that nobody
  // reads, which costs less than a branch for each.
  RHKH_DEVICE void accumulate(Slab& slab, Tile& weights) {
#pragma unroll
    for (int part = 0; part < kSlabStages; ++part) {
      if (part >= slab_stages()) break;
      const Stage& stage = next_stage();
      if (is_idle()) continue;
      // Unrolled, float32 runs out of registers. Registers cannot be indexed, so they rotate.
#pragma unroll(kIsFloat32 ? 1 : kPanelFragments)
      for (int j = 0; j < kPanelFragments; ++j) {
        const Fragment front = weights[0];
#pragma unroll
        for (int i = 1; i < kPanelFragments; ++i) weights[i - 1] = weights[i];
        weights[kPanelFragments - 1] = front;
        const auto left = Operand<kPrecision>::of(front);
#pragma unroll
        for (int step = 0; step < kStageSteps; ++step) {
          const bool is_fence = kIsCrowded && (step == 2 || step == 4);
          if (is_fence && part * kStageSteps + step >= slab_steps()) break;
          multiply_add(slab[part * kStageSteps + step], left, stage[step][j].load());
        }
      }
    }
  }

  // Writes the slab into a dense matrix that has a row for each owned row.
  RHKH_DEVICE void store(const Slab& slab, float* out, int64_t width) const {
    const int64_t left = int64_t{first_slab_step()} * kSide + Fragment::first_column();
    const int room = lesser(width - left, kSlabSteps * kSide);
#pragma unroll
    for (int step = 0; step < kSlabSteps; ++step) {
#pragma unroll
      for (int i = 0; i < Fragment::kSize; ++i) {
        const int half = Fragment::half(i), offset = step * kSide + Fragment::column_offset(i);
        if (has_row(half) && offset < room) {
          (out + row(half) * width + left)[offset] = slab[step].at[i];
        }
      }
    }
  }

 private:
  using Stage = typename SweepPlan<kPrecision>::Stage;
  static constexpr bool kIsFloat32 = kPrecision == Precision::kFloat32;
  // Beside a slab, registers cannot hold the float32 products that the compiler would interleave.
  // Branches, which skip only padding, keep those products apart.
  static constexpr bool kIsCrowded = kIsFloat32 && kWithSlab;

  RHKH_DEVICE int top() const { return blockIdx.x * kTileRows + warp_in_block() * kSide; }
  RHKH_DEVICE bool is_idle() const { return top() >= plan_.owned.rows; }
  RHKH_DEVICE int first_slab_step() const { return blockIdx.z * kSlabSteps; }
  RHKH_DEVICE int slab_steps() const { return plan_.swept.steps - first_slab_step(); }
  static RHKH_DEVICE int stages_for(int steps) { return (steps + kStageSteps - 1) / kStageSteps; }
  RHKH_DEVICE int slab_stages() const {
    return kWithSlab && plan_.swept.transposed ? min(kSlabStages, stages_for(slab_steps())) : 0;
  }

  // Starts to copy the stages in the order that `multiply` and `accumulate` use them.
  RHKH_DEVICE void fetch(int slot) {
    if (fetch_panel_ < end_panel()) {
      const auto& swept = plan_.swept;
      const int part = fetch_stage_ - stages_for(swept.steps);
      const int step =
          part < 0 ? fetch_stage_ * kStageSteps : first_slab_step() + part * kStageSteps;
      const auto* from = reinterpret_cast<const uint4*>(
          (part < 0 ? swept.fragments : swept.transposed) + swept.panel_index(fetch_panel_, step));
      auto* to = reinterpret_cast<uint4*>(shared_memory<Stage>() + slot);
      constexpr int kStepWords = sizeof(Stage) / sizeof(uint4) / kStageSteps;
      const int words = min(kStageSteps, swept.steps - step) * kStepWords;
#pragma unroll 1
      for (int word = threadIdx.x; word < words; word += kBlockThreads) {
        copy_async(to + word, from + word);
      }
      const bool ends_panel = part + 1 == slab_stages();
      fetch_stage_ = ends_panel ? 0 : fetch_stage_ + 1;
      fetch_panel_ += ends_panel;
    }
    commit_copies();
  }

  RHKH_DEVICE const Stage& next_stage() {
    wait_for_copies<kStages - 2>();
    __syncthreads();  // every thread's part of this stage is in, and the last stage is read
    fetch(slot_);
    slot_ = slot_ + 1 == kStages ? 0 : slot_ + 1;
    return shared_memory<Stage>()[slot_];
  }

  const SweepPlan<kPrecision>& plan_;
  int fetch_panel_, fetch_stage_ = 0;
  int slot_ = kStages - 1;  // where the stage in use lies
};

// Calls visit(element, half, offset) on this lane's share of a tile. The element's column is
// Fragment::first_column() + offset, and all else is known at compile time.
template <class Visit>
RHKH_DEVICE void for_each_element(Tile& tile, Visit visit) {
#pragma unroll
  for (int j = 0; j < kPanelFragments; ++j) {
#pragma unroll
    for (int i = 0; i < Fragment::kSize; ++i) {
      visit(tile[j].at[i], Fragment::half(i), j * kSide + Fragment::column_offset(i));
    }
  }
}

// Scores the owned queries against the candidates of one panel.
template <class AnySweep>
RHKH_DEVICE void score_panel(AnySweep& sweep, int panel, const float* bias, Tile& tile) {
  sweep.multiply(tile);
  if (!bias) return;
  const float* own_bias = bias + int64_t{panel} * kPanelRows + Fragment::first_column();
  const int room = sweep.length(panel) - Fragment::first_column();
  for_each_element(tile, [&](float& score, int, int offset) {
    score += offset < room ? own_bias[offset] : 0.0f;
  });
}

}  // namespace rhkh::cuda
