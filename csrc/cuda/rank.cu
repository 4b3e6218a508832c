// Counts each answer's rivals tile by tile. Exclusions may repeat and come in any order, so they
// become bits, for as many queries at a time as the L2 cache holds.
#include "cuda/sweep.cuh"
#include "ops/rank.h"

namespace rhkh::cuda {
namespace {

constexpr Precision kFloat32 = Precision::kFloat32;

struct Tally {
  float answer_score;
  int above, not_below, not_finite;
};

// One bit for each row of a panel, set if that candidate is no rival.
using PanelBits = unsigned long long;
static_assert(8 * sizeof(PanelBits) == kPanelRows);

// The diagonal of 16 queries times their answers, step by step as in the sweep.
__global__ void score_answers(Rank op, PackedMatrix<kFloat32> queries, Tally* tallies) {
  const TargetScores& in = op.scores;
  const int64_t top = warp_in_grid() * kSide;
  if (top >= in.count) return;
  const auto answer = [&](int row) {
    return top + row < in.count ? greater(op.answers[top + row], 0) : 0;
  };
  Fragment sums{};
  for (int step = 0; step < queries.steps; ++step) {
    const Fragment answers = Fragment::of([&](int row, int across) {
      const int64_t col = int64_t{step} * kSide + across;
      return col < in.d ? in.table[answer(row) * in.d + col] : 0.0f;
    });
    multiply_add(sums, queries.fragments[queries.index(top, step)].load(),
                 Operand<kFloat32>::of(answers));
  }
#pragma unroll
  for (int i = 0; i < Fragment::kSize; ++i) {
    const int row = Fragment::row(Fragment::half(i));
    if (row != Fragment::column(i) || top + row >= in.count) continue;
    tallies[top + row] = {sums.at[i] + (in.bias ? in.bias[answer(row)] : 0.0f), 0, 0, 0};
  }
}

// `bits` is (panels, rows), for the queries from `first`.
__global__ void mark_exclusions(Rank op, int64_t first, int64_t rows, PanelBits* bits) {
  const int64_t row = warp_in_grid(), query = first + row;
  if (row >= rows || op.answers[query] < 0) return;
  const auto mark = [&](int64_t id) {
    atomicOr(bits + id / kPanelRows * rows + row, PanelBits{1} << id % kPanelRows);
  };
  if (lane() == 0) mark(op.answers[query]);
  if (!op.exclude.offsets) return;
  const int64_t end = op.exclude.offsets[query + 1];
  for (int64_t i = op.exclude.offsets[query] + lane(); i < end; i += kLanes) {
    mark(op.exclude.ids[i]);
  }
}

__global__ void __launch_bounds__(kBlockThreads, 1)
    count_rivals(SweepPlan<kFloat32> plan, const float* bias, const PanelBits* bits,
                 Tally* tallies) {
  Sweep<kFloat32> sweep(plan);
  float answer_score[2], zero_if_finite[2] = {};
  int above[2] = {}, not_below[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    answer_score[half] = sweep.has_row(half) ? tallies[sweep.row(half)].answer_score : 0.0f;
  }
  for (int panel = sweep.first_panel(); panel < sweep.end_panel(); ++panel) {
    PanelBits excluded[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      excluded[half] =
          sweep.has_row(half) ? bits[int64_t{panel} * plan.owned.rows + sweep.row(half)] : 0;
    }
    Tile tile;
    score_panel(sweep, panel, bias, tile);
    const PanelBits present = ~PanelBits{0} >> (kPanelRows - sweep.length(panel));
    for_each_element(tile, [&](float score, int half, int offset) {
      const bool is_rival = (present & ~excluded[half]) >> Fragment::first_column() >> offset & 1;
      above[half] += is_rival && score > answer_score[half];
      not_below[half] += is_rival && score >= answer_score[half];
      zero_if_finite[half] += 0.0f * score;
    });
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (!sweep.has_row(half)) continue;
    Tally& tally = tallies[sweep.row(half)];  // integers add up the same in any order
    atomicAdd(&tally.above, above[half]);
    atomicAdd(&tally.not_below, not_below[half]);
    if (zero_if_finite[half] != 0.0f) atomicOr(&tally.not_finite, 1);
  }
}

__global__ void write_ranks(Rank op, const Tally* tallies) {
  const int64_t query = thread_in_grid();
  if (query >= op.scores.count) return;
  const Tally tally = tallies[query];
  const auto rank = [&](int64_t rivals) -> int64_t {
    return op.answers[query] < 0 ? 0 : tally.not_finite ? kNotFinite : rivals + 1;
  };
  op.best[query] = rank(tally.above);
  op.worst[query] = rank(tally.not_below);
}

}  // namespace

void run(Tag, const Rank& op, const Launch& launch) {
  const TargetScores& in = op.scores;
  if (in.count == 0) return;
  const auto queries = pack<kFloat32>(launch, dense_matrix(in.queries, in.count, in.d));
  const auto table = pack<kFloat32>(launch, dense_matrix(in.table, in.candidates, in.d));
  Tally* tallies = launch.scratch<Tally>(in.count);
  start(launch, score_answers, warp_per_item(divide_up(in.count, kSide)), op, queries, tallies);

  const int64_t row_bytes = table.panels * sizeof(PanelBits);
  const int64_t batch = rows_per_batch(in.count, row_bytes);
  PanelBits* bits = launch.scratch<PanelBits>(batch * table.panels);
  for (int64_t first = 0; first < in.count; first += batch) {
    const SweepPlan<kFloat32> plan(queries.slice(first, batch), table);
    const int64_t rows = plan.owned.rows;
    fill_with_zeros(launch, bits, rows * row_bytes);
    start(launch, mark_exclusions, warp_per_item(rows), op, first, rows, bits);
    start(launch, count_rivals, plan.grid(), plan, in.bias, bits, tallies + first);
  }
  start(launch, write_ranks, thread_per_item(in.count), op, tallies);
}

}  // namespace rhkh::cuda
