// Counts each answer's rivals as the scores stream past. The few candidates that are excluded or
// shifted are marked with a bit and not counted there. If there are shifts, the sweep keeps the
// marked candidates' scores, and a last kernel shifts and counts those.
#include "cuda/lists.cuh"
#include "cuda/sweep.cuh"
#include "ops/rank.h"

namespace rhkh::cuda {
namespace {

constexpr Precision kFloat32 = Precision::kFloat32;

// A padding query's scores may be anything, but its lists must be well formed.
constexpr int kFaultyScore = 1, kFaultyInput = 2;

struct Tally {
  float answer_score;
  int above, not_below, faults;
};

// One bit for each candidate of a panel.
using PanelBits = unsigned long long;
static_assert(8 * sizeof(PanelBits) == kPanelRows);

RHKH_DEVICE int count_below(PanelBits bits, int bit) {
  return __popcll(bits & ((PanelBits{1} << bit) - 1));
}

// The marked candidates of the queries [first, first + rows).
struct Marks {
  int64_t first, rows;
  PanelBits* bits;  // (panels, rows)
  // These two are null unless there are shifts.
  float* kept;      // the marked candidates' scores, by query and then by id
  int64_t* starts;  // (panels, rows): where in `kept` the panel's scores start

  RHKH_DEVICE int64_t cell(int64_t panel, int64_t row) const { return panel * rows + row; }
  RHKH_DEVICE float& score(int64_t row, int64_t id) const {
    const int64_t at = cell(id / kPanelRows, row);
    return kept[starts[at] + count_below(bits[at], id % kPanelRows)];
  }
};

RHKH_DEVICE bool has_answer(const Rank& op, int64_t query) {
  return op.scores.is_candidate(op.answers[query]);
}

// Scores 16 answers as the diagonal of one product, so that they round as the sweep's scores do.
__global__ void score_answers(Rank op, PackedMatrix<kFloat32> queries, Tally* tallies) {
  const TargetScores& in = op.scores;
  const int64_t top = warp_in_grid() * kSide;
  if (top >= in.count) return;
  const auto answer = [&](int row) {
    return top + row < in.count && has_answer(op, top + row) ? op.answers[top + row] : 0;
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

// A warp for each query marks its answer and its lists, and adds the answer's own shift.
__global__ void mark_candidates(Rank op, Marks marks, Tally* tallies) {
  const int64_t row = warp_in_grid(), query = marks.first + row;
  if (row >= marks.rows) return;
  const int64_t answer = op.answers[query];
  const auto mark = [&](int64_t id) {
    atomicOr(marks.bits + marks.cell(id / kPanelRows, row), PanelBits{1} << id % kPanelRows);
  };
  if (lane() == 0 && has_answer(op, query)) mark(answer);
  ListWalk<kLanes> walk(op.scores, op.adjustments, query);
  walk.exclusions(mark);
  walk.shifts([&](int64_t id, float shift) {
    mark(id);
    if (id == answer) tallies[query].answer_score += shift;
  });
  if (walk.has_fault() || (answer != -1 && !has_answer(op, query))) {
    atomicOr(&tallies[query].faults, kFaultyInput);
  }
}

// A query has room in `kept` for its two lists and its answer.
__global__ void find_starts(Rank op, Marks marks, int panels) {
  const int64_t row = thread_in_grid(), query = marks.first + row;
  if (row >= marks.rows) return;
  int64_t start = span_of(op.adjustments.excluded, query).begin +
                  span_of(op.adjustments.shifted, query).begin + query;
  const PanelBits* __restrict__ bits = marks.bits;
  int64_t* __restrict__ starts = marks.starts;
#pragma unroll 16
  for (int panel = 0; panel < panels; ++panel) {
    starts[marks.cell(panel, row)] = start;
    start += __popcll(bits[marks.cell(panel, row)]);
  }
}

RHKH_DEVICE void add_to(Tally& tally, int above, int not_below) {
  atomicAdd(&tally.above, above);  // integers add up the same in any order
  atomicAdd(&tally.not_below, not_below);
}

__global__ void __launch_bounds__(kBlockThreads, 1)
    count_rivals(SweepPlan<kFloat32> plan, const float* bias, Marks marks, Tally* tallies) {
  Sweep<kFloat32> sweep(plan);
  float answer_score[2], zero_if_finite[2] = {};
  int above[2] = {}, not_below[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    answer_score[half] = sweep.has_row(half) ? tallies[sweep.row(half)].answer_score : 0.0f;
  }
  for (int panel = sweep.first_panel(); panel < sweep.end_panel(); ++panel) {
    PanelBits marked[2] = {};
    int64_t start[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!sweep.has_row(half)) continue;
      marked[half] = marks.bits[marks.cell(panel, sweep.row(half))];
      if (marks.kept) start[half] = marks.starts[marks.cell(panel, sweep.row(half))];
    }
    Tile tile;
    score_panel(sweep, panel, bias, tile);
    const PanelBits present = ~PanelBits{0} >> (kPanelRows - sweep.length(panel));
    for_each_element(tile, [&](float score, int half, int offset) {
      const bool is_rival = (present & ~marked[half]) >> Fragment::first_column() >> offset & 1;
      above[half] += is_rival && score > answer_score[half];
      not_below[half] += is_rival && score >= answer_score[half];
      zero_if_finite[half] += 0.0f * score;
    });
    if (!marks.kept) continue;
    for_each_element(tile, [&](float score, int half, int offset) {
      if (marked[half] >> Fragment::first_column() >> offset & 1) {
        marks.kept[start[half] + count_below(marked[half], Fragment::first_column() + offset)] =
            score;
      }
    });
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (!sweep.has_row(half)) continue;
    Tally& tally = tallies[sweep.row(half)];
    add_to(tally, above[half], not_below[half]);
    if (zero_if_finite[half] != 0.0f) atomicOr(&tally.faults, kFaultyScore);
  }
}

// A warp for each query counts the rivals among the candidates that are shifted and not excluded.
__global__ void count_shifted_rivals(Rank op, Marks marks, Tally* tallies) {
  const int64_t row = warp_in_grid(), query = marks.first + row;
  if (row >= marks.rows) return;
  ListWalk<kLanes> walk(op.scores, op.adjustments, query);
  walk.exclusions([&](int64_t id) { marks.score(row, id) = -INFINITY; });
  __syncwarp();
  const float answer_score = tallies[query].answer_score;
  int above = 0, not_below = 0;
  walk.shifts([&](int64_t id, float shift) {
    if (id == op.answers[query]) return;
    const float score = marks.score(row, id) + shift;
    above += score > answer_score;
    not_below += score >= answer_score;
  });
  add_to(tallies[query], above, not_below);
}

__global__ void write_ranks(Rank op, const Tally* tallies) {
  const int64_t query = thread_in_grid();
  if (query >= op.scores.count) return;
  const Tally tally = tallies[query];
  const bool is_padding = op.answers[query] == -1;
  const bool has_fault = tally.faults & (is_padding ? kFaultyInput : ~0);
  const auto rank = [&](int64_t rivals) -> int64_t {
    return has_fault ? kNotFinite : is_padding ? 0 : rivals + 1;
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
  Marks marks{0, 0, launch.scratch<PanelBits>(batch * table.panels), nullptr, nullptr};
  if (const int64_t shifts = op.adjustments.shifted.total) {
    marks.kept = launch.scratch<float>(op.adjustments.excluded.total + shifts + in.count);
    marks.starts = launch.scratch<int64_t>(batch * table.panels);
  }
  for (; marks.first < in.count; marks.first += batch) {
    const SweepPlan<kFloat32> plan(queries.slice(marks.first, batch), table);
    marks.rows = plan.owned.rows;
    fill_with_zeros(launch, marks.bits, marks.rows * row_bytes);
    start(launch, mark_candidates, warp_per_item(marks.rows), op, marks, tallies);
    if (marks.kept)
      start(launch, find_starts, thread_per_item(marks.rows), op, marks, table.panels);
    start(launch, count_rivals, plan.grid(), plan, in.bias, marks, tallies + marks.first);
    if (marks.kept)
      start(launch, count_shifted_rivals, warp_per_item(marks.rows), op, marks, tallies);
  }
  start(launch, write_ranks, thread_per_item(in.count), op, tallies);
}

}  // namespace rhkh::cuda
