#include "cuda/stored_scores.cuh"

#include <stdexcept>

#include "cuda/sweep.cuh"

namespace rhkh::cuda {
namespace {

constexpr Precision kFloat32 = Precision::kFloat32;
constexpr int64_t kMaxSharedEntries = 4096;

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

}  // namespace

void store_scores(const Launch& launch, const TargetScores& in, int64_t k,
                  const std::function<void(const StoredScores&, const Grid&)>& use) {
  if (in.count == 0) return;
  if (k >= 1 << 27) throw std::length_error("k must be below 2^27");
  const auto queries = pack<kFloat32>(launch, dense_matrix(in.queries, in.count, in.d));
  const auto table = pack<kFloat32>(launch, dense_matrix(in.table, in.candidates, in.d));

  const int64_t width = table.panels * int64_t{kPanelRows};
  const int64_t batch = rows_per_batch(in.count, width * sizeof(float));
  const int64_t capacity =
      power_of_two_from(greater(lesser(2 * k + 64, in.candidates), kBlockThreads));
  StoredScores stored{0, width, capacity, launch.scratch<float>(batch * width), nullptr};
  if (capacity > kMaxSharedEntries) stored.long_lists = launch.scratch<Entry>(batch * capacity);
  for (; stored.first < in.count; stored.first += batch) {
    const SweepPlan<kFloat32> plan(queries.slice(stored.first, batch), table);
    start(launch, write_scores, plan.grid(), plan, in.bias, stored.rows);
    Grid grid{plan.owned.rows};
    grid.shared_bytes =
        sizeof(Progress) + (stored.long_lists ? kBlockThreads : capacity) * sizeof(Entry);
    use(stored, grid);
  }
}

}  // namespace rhkh::cuda
