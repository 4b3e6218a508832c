// A segment sum with no sort and no atomics. Each row of values has a warp, which looks through the
// ids of its window. If it holds the first copy of its id there, it sums all the copies in order.
// Small windows go first, so that no warp has a long run to sum. The large windows then take turns
// at the table, which keeps the time linear in the number of ids.
#include "cuda/warp.cuh"
#include "ops/add_rows.h"

namespace rhkh::cuda {
namespace {

constexpr int kSmallWindow = 64, kLargeWindow = 8192;
constexpr int kMaxCopies = kLargeWindow / kSmallWindow;
static_assert(kMaxCopies >= kSmallWindow);
constexpr int kColumnsPerLane = 4, kRowsInFlight = 8;

// Lists where `id` occurs in ids[begin, end). Returns how often, or 0 if it occurs before `own`.
template <int kLoads>
RHKH_DEVICE int find_copies(const int64_t* ids, int begin, int end, int own, int* copies) {
  const int64_t id = ids[own];
  int count = 0;
  for (int first = begin; first < end; first += kLoads * kLanes) {
    bool is_copy[kLoads], has_copy = false;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int place = first + i * kLanes + lane();
      is_copy[i] = (ids[min(place, end - 1)] == id) & (place < end);
      has_copy |= is_copy[i];
    }
    if (!__ballot_sync(kAllLanes, has_copy)) continue;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint32_t votes = __ballot_sync(kAllLanes, is_copy[i]);
      if (is_copy[i])
        copies[count + __popc(votes & ((1u << lane()) - 1))] = first + i * kLanes + lane();
      count += __popc(votes);
    }
    __syncwarp();
    if (copies[0] < own) return 0;
  }
  return count;
}

// Calls store(column, sum) for this lane's columns of the sum of the listed rows.
template <class Store>
RHKH_DEVICE void sum_copies(const float* values, int64_t d, const int* copies, int count,
                            Store store) {
  const int64_t left = int64_t{blockIdx.y} * kColumnsPerLane * kLanes + lane();
  float sums[kColumnsPerLane] = {};
  for (int first = 0; first < count; first += kRowsInFlight) {
    float loaded[kRowsInFlight][kColumnsPerLane];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const float* row = values + copies[min(first + i, count - 1)] * d + left;
#pragma unroll
      for (int j = 0; j < kColumnsPerLane; ++j) {
        loaded[i][j] = first + i < count && left + j * kLanes < d ? row[j * kLanes] : 0.0f;
      }
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
#pragma unroll
      for (int j = 0; j < kColumnsPerLane; ++j) sums[j] += loaded[i][j];
    }
  }
#pragma unroll
  for (int j = 0; j < kColumnsPerLane; ++j) {
    if (left + j * kLanes < d) store(left + j * kLanes, sums[j]);
  }
}

RHKH_DEVICE int* own_list() { return shared_memory<int>() + warp_in_block() * kMaxCopies; }

// The first copy of an id in each small window keeps its id and gets the sum. The rest get id -1.
__global__ void sum_small_windows(AddRows op, int64_t* kept_ids, float* sums) {
  const int own = warp_in_grid(), begin = own / kSmallWindow * kSmallWindow;
  if (own >= op.count) return;
  const int end = lesser(begin + kSmallWindow, op.count);
  const int64_t id = op.ids[own];
  const bool is_row = id >= 0 && id < op.rows;
  const int count =
      is_row ? find_copies<kSmallWindow / kLanes>(op.ids, begin, end, own, own_list()) : 0;
  if (lane() == 0 && blockIdx.y == 0) kept_ids[own] = count ? id : -1;
  if (count == 0) return;
  sum_copies(op.values, op.d, own_list(), count,
             [&](int64_t col, float sum) { sums[own * op.d + col] = sum; });
}

__global__ void sum_large_window(AddRows op) {
  const int own = warp_in_grid();
  if (own >= op.count || op.ids[own] < 0) return;
  const int count = find_copies<8>(op.ids, 0, op.count, own, own_list());
  if (count == 0) return;
  float* row = op.table + op.ids[own] * op.d;
  sum_copies(op.values, op.d, own_list(), count, [&](int64_t col, float sum) { row[col] += sum; });
}

}  // namespace

void run(Tag, const AddRows& op, const Launch& launch) {
  const int64_t bytes = op.rows * op.d * sizeof(float);
  op.base ? copy_bytes(launch, op.table, op.base, bytes) : fill_with_zeros(launch, op.table, bytes);
  const int64_t most = lesser(op.count, kLargeWindow);
  int64_t* kept_ids = launch.scratch<int64_t>(most);
  float* sums = launch.scratch<float>(most * op.d);
  for (int64_t first = 0; first < op.count; first += kLargeWindow) {
    const int64_t count = lesser(op.count - first, kLargeWindow);
    const Grid grid{warp_per_item(count).x, divide_up(op.d, kColumnsPerLane * kLanes), 1,
                    kBlockThreads, kBlockWarps * kMaxCopies * sizeof(int)};
    const AddRows window{count,   op.rows, op.d, op.ids + first, op.values + first * op.d,
                         nullptr, op.table};
    start(launch, sum_small_windows, grid, window, kept_ids, sums);
    start(launch, sum_large_window, grid,
          AddRows{count, op.rows, op.d, kept_ids, sums, nullptr, op.table});
  }
}

}  // namespace rhkh::cuda
