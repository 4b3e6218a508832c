// Stores the scores of a batch of queries, then selects the best with a block for each query.
// Selecting inside the sweep would stall eight warps' tensor cores whenever one of them sorts.
#include <stdexcept>

#include "cuda/lists.cuh"
#include "cuda/sweep.cuh"
#include "ops/topk.h"

namespace rhkh::cuda {
namespace {

constexpr Precision kFloat32 = Precision::kFloat32;
constexpr int kScoresPerThread = 16;
constexpr int kChunk = kScoresPerThread * kBlockThreads;
constexpr int64_t kMaxSharedEntries = 4096;

struct alignas(8) Entry {
  float score;
  int32_t id;

  static RHKH_DEVICE Entry none() { return {-INFINITY, -1}; }
  RHKH_DEVICE bool beats(Entry other) const { return outranks(score, id, other.score, other.id); }
};

struct alignas(Entry) Progress {
  uint32_t size, has_fault;
};

RHKH_INLINE int64_t power_of_two_from(int64_t size) {
  int64_t power = 1;
  while (power < size) power *= 2;
  return power;
}

// Rows of `scores` are filled up with -inf to whole panels. An infinite score is stored as NaN,
// which frees -inf to mean excluded.
__global__ void __launch_bounds__(kBlockThreads, 1)
    write_scores(SweepPlan<kFloat32> plan, const float* bias, float* scores) {
  Sweep<kFloat32> sweep(plan);
  for (int panel = sweep.first_panel(); panel < sweep.end_panel(); ++panel) {
    Tile tile;
    score_panel(sweep, panel, bias, tile);
    const int room = sweep.length(panel) - Fragment::first_column();
    float previous;
    for_each_element(tile, [&](float score, int half, int offset) {
      score = offset < room ? score + 0.0f * score : -INFINITY;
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
RHKH_DEVICE void sort_entries(Entry* list, int size) {
  const int padded = power_of_two_from(size);
  for (int i = size + threadIdx.x; i < padded; i += kBlockThreads) list[i] = Entry::none();
  __syncthreads();
  for (int run = 2; run <= padded; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < padded / 2; pair += kBlockThreads) {
        const int i = 2 * pair - (pair & (gap - 1));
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

// The scores that a thread loads at a time. A thread's shares lie kChunk apart along a row.
struct Share {
  Floats<4> quads[kScoresPerThread / 4];

  static RHKH_DEVICE int offset(int i) { return (i / 4 * kBlockThreads + threadIdx.x) * 4 + i % 4; }
  RHKH_DEVICE Entry entry(int64_t chunk, int i) const {
    return {quads[i / 4].at[i % 4], static_cast<int32_t>(chunk + offset(i))};
  }

  RHKH_DEVICE Share(const float* scores, int64_t width, int64_t chunk) {
#pragma unroll
    for (int i = 0; i < kScoresPerThread; i += 4) {
      quads[i / 4] = {{-INFINITY, -INFINITY, -INFINITY, -INFINITY}};
      if (chunk + offset(i) < width) {
        quads[i / 4] = *reinterpret_cast<const Floats<4>*>(scores + chunk + offset(i));
      }
    }
  }
};

// Appends this thread's scores that beat `bar`, from `chunk` on, until the list is full. Returns
// the chunk to go on from.
RHKH_DEVICE int64_t collect(const float* scores, int64_t width, int64_t chunk, Entry bar,
                            Entry* list, int64_t capacity, Progress* progress) {
  for (; chunk < width; chunk += kChunk) {
    const Share share(scores, width, chunk);
    uint32_t count = 0;
#pragma unroll
    for (int i = 0; i < kScoresPerThread; ++i) count += share.entry(chunk, i).beats(bar);
    if (count == 0) continue;
    int64_t place = atomicAdd(&progress->size, count);
    if (place + count > capacity) {
      while (place < capacity) list[place++] = Entry::none();
      break;
    }
#pragma unroll
    for (int i = 0; i < kScoresPerThread; ++i) {
      if (share.entry(chunk, i).beats(bar)) list[place++] = share.entry(chunk, i);
    }
  }
  return chunk;
}

// A block for each query. Each thread first finds the largest of its own scores. The k-th largest
// of those is a bar that at least k scores reach, and seldom many more, so only they are sorted.
// They arrive in no fixed order, but no two entries tie, so the result is always the same.
// `long_lists` is null if the list fits shared memory.
__global__ void __launch_bounds__(kBlockThreads, 2)
    select_best(Topk op, int64_t first_query, float* all_scores, Entry* long_lists,
                int64_t capacity) {
  const int64_t query = first_query + blockIdx.x,
                width = round_up(op.scores.candidates, kPanelRows);
  float* scores = all_scores + blockIdx.x * width;
  Progress* progress = shared_memory<Progress>();
  Entry* list =
      long_lists ? long_lists + blockIdx.x * capacity : reinterpret_cast<Entry*>(progress + 1);

  if (threadIdx.x == 0) *progress = {0, 0};
  ListWalk<kBlockThreads> walk(op.scores, op.adjustments, query);
  walk.shifts([&](int64_t id, float shift) { scores[id] += shift; });
  __syncthreads();
  walk.exclusions([&](int64_t id) {
    if (scores[id] == scores[id]) scores[id] = -INFINITY;
  });
  __syncthreads();

  float largest = -INFINITY;
  bool has_fault = walk.has_fault();
  for (int64_t chunk = 0; chunk < width; chunk += kChunk) {
    const Share share(scores, width, chunk);
#pragma unroll
    for (int i = 0; i < kScoresPerThread; ++i) {
      const float score = share.entry(chunk, i).score;
      largest = fmaxf(largest, score);
      has_fault |= score != score;
    }
  }
  if (has_fault) atomicOr(&progress->has_fault, 1u);

  Entry bar = Entry::none();
  if (op.k <= kBlockThreads) {
    list[threadIdx.x] = {largest, 0};
    sort_entries(list, kBlockThreads);
    const float least = list[op.k - 1].score;
    if (least > -INFINITY) bar = {least, INT32_MAX};
    __syncthreads();
  }

  int64_t size;
  for (int64_t chunk = largest < bar.score ? width : 0;;) {
    chunk = collect(scores, width, chunk, bar, list, capacity, progress);
    __syncthreads();
    size = progress->size;
    if (size <= capacity) break;
    sort_entries(list, capacity);
    bar = list[op.k - 1];
    if (threadIdx.x == 0) progress->size = op.k;
    __syncthreads();
  }

  sort_entries(list, size);
  for (int64_t i = threadIdx.x; i < op.k; i += kBlockThreads) {
    const Entry entry = i < size ? list[i] : Entry::none();
    op.top_scores[query * op.k + i] = i == 0 && progress->has_fault ? NAN : entry.score;
    op.top_ids[query * op.k + i] = entry.id;
  }
}

}  // namespace

void run(Tag, const Topk& op, const Launch& launch) {
  const TargetScores& in = op.scores;
  if (in.count == 0) return;
  if (op.k >= 1 << 27) throw std::length_error("topk: k must be below 2^27");
  const auto queries = pack<kFloat32>(launch, dense_matrix(in.queries, in.count, in.d));
  const auto table = pack<kFloat32>(launch, dense_matrix(in.table, in.candidates, in.d));

  const int64_t width = table.panels * int64_t{kPanelRows};
  const int64_t batch = rows_per_batch(in.count, width * sizeof(float));
  float* scores = launch.scratch<float>(batch * width);
  const int64_t capacity =
      power_of_two_from(greater(lesser(2 * op.k + 64, in.candidates), kBlockThreads));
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
