// Scores as many queries at a time as the L2 cache holds, then selects with a block for each.
// Selecting inside the sweep would stall eight warps' tensor cores whenever one of them sorts.
#include "cuda/sweep.cuh"
#include "ops/topk.h"

namespace rhkh::cuda {
namespace {

constexpr Precision kFloat32 = Precision::kFloat32;
constexpr int kScoresPerThread = 4;
constexpr int kChunk = kScoresPerThread * kBlockThreads;
constexpr int64_t kMaxSharedEntries = 4096;

struct alignas(8) Entry {
  float score;
  int32_t id;

  static RHKH_DEVICE Entry none() { return {-INFINITY, -1}; }
  RHKH_DEVICE bool beats(Entry other) const { return outranks(score, id, other.score, other.id); }
};

struct alignas(Entry) Progress {
  uint32_t size, not_finite;
};

// A list of contenders is cut back to k once it is this long.
RHKH_INLINE int64_t crowded_size(int64_t k) { return 2 * k + 64; }

RHKH_INLINE int64_t power_of_two_from(int64_t size) {
  int64_t power = 1;
  while (power < size) power *= 2;
  return power;
}

// Rows of `scores` are whole panels long. An infinite score is stored as NaN, which frees -inf to
// mean excluded.
__global__ void __launch_bounds__(kBlockThreads, 1)
    write_scores(SweepPlan<kFloat32> plan, const float* bias, float* scores) {
  Sweep<kFloat32> sweep(plan);
  for (int panel = sweep.first_panel(); panel < sweep.end_panel(); ++panel) {
    Tile tile;
    score_panel(sweep, panel, bias, tile);
    float previous;
    for_each_element(tile, [&](float score, int half, int offset) {
      score += 0.0f * score;
      if (offset % 2 == 1 && sweep.has_row(half)) {
        float* own = scores + (int64_t{sweep.row(half)} * plan.swept.panels + panel) * kPanelRows;
        *reinterpret_cast<Floats<2>*>(own + Fragment::first_column() + offset -
                                      1) = {{previous, score}};
      }
      previous = score;
    });
  }
}

// A bitonic sort by the whole block, best first. The list has room up to a power of two.
RHKH_DEVICE void sort_entries(Entry* list, int64_t size) {
  const int64_t padded = power_of_two_from(size);
  for (int64_t i = size + threadIdx.x; i < padded; i += kBlockThreads) list[i] = Entry::none();
  __syncthreads();
  for (int64_t run = 2; run <= padded; run *= 2) {
    for (int64_t gap = run / 2; gap > 0; gap /= 2) {
      for (int64_t pair = threadIdx.x; pair < padded / 2; pair += kBlockThreads) {
        const int64_t i = 2 * pair - (pair & (gap - 1));
        const Entry first = list[i], second = list[i + gap];
        if (second.beats(first) == ((i & run) == 0)) {
          list[i] = second;
          list[i + gap] = first;
        }
      }
      __syncthreads();
    }
  }
}

// Collects the scores that beat the k-th best so far. They arrive in no fixed order, but no two
// entries tie, so the sorted list is always the same. `long_lists` is null if shared memory serves.
__global__ void __launch_bounds__(kBlockThreads)
    select_best(Topk op, int64_t first_query, float* all_scores, Entry* long_lists,
                int64_t capacity) {
  const int64_t query = first_query + blockIdx.x, candidates = op.scores.candidates;
  float* scores = all_scores + blockIdx.x * round_up(candidates, kPanelRows);
  Progress* progress = shared_memory<Progress>();
  Entry* list =
      long_lists ? long_lists + blockIdx.x * capacity : reinterpret_cast<Entry*>(progress + 1);

  if (threadIdx.x == 0) *progress = {0, 0};
  if (op.exclude.offsets) {
    const int64_t end = op.exclude.offsets[query + 1];
    for (int64_t i = op.exclude.offsets[query] + threadIdx.x; i < end; i += kBlockThreads) {
      float& score = scores[op.exclude.ids[i]];
      if (score == score) score = -INFINITY;
    }
  }
  __syncthreads();

  Entry bar = Entry::none();
  int64_t size = 0;
  for (int64_t chunk = 0; chunk < candidates; chunk += kChunk) {
    Entry entries[kScoresPerThread];
#pragma unroll
    for (int i = 0; i < kScoresPerThread; ++i) {
      const int64_t id = chunk + i * kBlockThreads + threadIdx.x;
      entries[i] = id < candidates ? Entry{scores[id], static_cast<int32_t>(id)} : Entry::none();
    }
#pragma unroll
    for (const Entry entry : entries) {
      if (entry.score != entry.score) atomicOr(&progress->not_finite, 1u);
      if (entry.beats(bar)) list[atomicAdd(&progress->size, 1u)] = entry;
    }
    __syncthreads();
    size = progress->size;
    __syncthreads();
    if (size >= crowded_size(op.k)) {
      if (threadIdx.x == 0) progress->size = op.k;
      sort_entries(list, size);
      size = op.k;
      bar = list[size - 1];
    }
  }

  sort_entries(list, size);
  for (int64_t i = threadIdx.x; i < op.k; i += kBlockThreads) {
    const Entry entry = i < size ? list[i] : Entry::none();
    op.top_scores[query * op.k + i] = i == 0 && progress->not_finite ? NAN : entry.score;
    op.top_ids[query * op.k + i] = entry.id;
  }
}

}  // namespace

void run(Tag, const Topk& op, const Launch& launch) {
  const TargetScores& in = op.scores;
  if (in.count == 0) return;
  const auto queries = pack<kFloat32>(launch, dense_matrix(in.queries, in.count, in.d));
  const auto table = pack<kFloat32>(launch, dense_matrix(in.table, in.candidates, in.d));

  const int64_t width = table.panels * int64_t{kPanelRows};
  const int64_t batch = rows_per_batch(in.count, width * sizeof(float));
  float* scores = launch.scratch<float>(batch * width);
  const int64_t capacity = power_of_two_from(lesser(crowded_size(op.k) + kChunk, in.candidates));
  Entry* long_lists =
      capacity > kMaxSharedEntries ? launch.scratch<Entry>(batch * capacity) : nullptr;
  for (int64_t first = 0; first < in.count; first += batch) {
    const SweepPlan<kFloat32> plan(queries.slice(first, batch), table);
    start(launch, write_scores, plan.grid(), plan, in.bias, scores);
    Grid grid{plan.owned.rows};
    grid.shared_bytes = sizeof(Progress) + (long_lists ? 0 : capacity * sizeof(Entry));
    start(launch, select_best, grid, op, first, scores, long_lists, capacity);
  }
}

}  // namespace rhkh::cuda
