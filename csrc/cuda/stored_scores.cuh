// What `topk` and `survey` share. A sweep stores the scores of a batch of queries, and then a block
// for each query works through its row. Selecting inside the sweep would stall eight warps' tensor
// cores whenever one of them sorts.
#pragma once

#include <functional>

#include "cuda/lists.cuh"
#include "ops/topk.h"

namespace rhkh::cuda {

constexpr int kScoresPerThread = 16;
constexpr int kChunk = kScoresPerThread * kBlockThreads;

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

// Block b has the query `first + b`. Its row is filled up with -inf to `width`. An infinite score
// is stored as NaN, which frees -inf to mean that a candidate is left out.
struct StoredScores {
  int64_t first, width, capacity;
  float* rows;
  Entry* long_lists;  // `capacity` entries for each block, or null if they fit shared memory

  RHKH_DEVICE int64_t query() const { return first + blockIdx.x; }
  RHKH_DEVICE float* row() const { return rows + blockIdx.x * width; }
};

// Stores each batch's scores in turn, and calls `use` with the grid for a kernel that selects `k`.
void store_scores(const Launch& launch, const TargetScores& scores, int64_t k,
                  const std::function<void(const StoredScores&, const Grid&)>& use);

// Sets a score to -inf, unless it is NaN.
RHKH_DEVICE void leave_out(float& score) {
  if (score == score) score = -INFINITY;
}

// Adds a shift to a stored score, and gives NaN if the sum overflows.
RHKH_DEVICE void add_shift(float& score, float shift) {
  score += shift;
  score += 0.0f * score;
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

// Writes the k best of the block's row. The first score is NaN if a score is, or if any thread
// passes `has_fault`.
//
// Each thread first finds the largest of its own scores. The k-th largest of those is a bar that at
// least k scores reach, and seldom many more, so only they are sorted. They arrive in no fixed
// order, but no two entries tie, so the result is always the same.
RHKH_DEVICE void select_best(const StoredScores& stored, int64_t k, bool has_fault,
                             float* top_scores, int64_t* top_ids) {
  const int64_t query = stored.query(), width = stored.width, capacity = stored.capacity;
  const float* scores = stored.row();
  Progress* progress = shared_memory<Progress>();
  Entry* list = stored.long_lists ? stored.long_lists + blockIdx.x * capacity
                                  : reinterpret_cast<Entry*>(progress + 1);
  if (threadIdx.x == 0) *progress = {0, 0};
  __syncthreads();  // this also waits for the caller's changes to the row

  float largest = -INFINITY;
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
  if (k <= kBlockThreads) {
    list[threadIdx.x] = {largest, 0};
    sort_entries(list, kBlockThreads);
    const float least = list[k - 1].score;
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
    bar = list[k - 1];
    if (threadIdx.x == 0) progress->size = k;
    __syncthreads();
  }

  sort_entries(list, size);
  for (int64_t i = threadIdx.x; i < k; i += kBlockThreads) {
    const Entry entry = i < size ? list[i] : Entry::none();
    top_scores[query * k + i] = i == 0 && progress->has_fault ? NAN : entry.score;
    top_ids[query * k + i] = entry.id;
  }
}

}  // namespace rhkh::cuda
