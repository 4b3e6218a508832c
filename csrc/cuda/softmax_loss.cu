// Two sweeps of two products each, as in fused attention. In the first, blocks own queries and find
// their losses and gradients by a running softmax. In the second they own candidates, score them
// again and sum the table's gradient. No two blocks add to the same place.
#include <cfloat>

#include "cuda/sum_rows.cuh"
#include "cuda/sweep.cuh"
#include "ops/softmax_loss.h"

namespace rhkh::cuda {
namespace {

// One query's running softmax over one split of the candidates.
struct alignas(16) Partial {
  float peak = -FLT_MAX;      // the largest score; finite, so that scores of -inf weigh nothing
  float mass = 0.0f;          // the sum of exp(score - peak)
  float total = 0.0f;         // the sum of the scores
  float answer_score = 0.0f;  // unless this split has the answer
};

// The weight of one query in the mean loss, and of one candidate in the mean score.
struct Shares {
  float query, candidate;
};

struct FirstSweep {
  int64_t splits;
  Partial* partials;  // (splits, count)
  float* rival_sums;  // (splits, count, d): of exp(score - peak) table[c], without the answer
  float* table_sum;   // (d), with smoothing
  Shares* shares;
};

// A score's gradient is scale exp(score - peak) - uniform, less a constant for the answer.
struct alignas(16) ScoreGradient {
  float peak, scale, uniform;
  int32_t answer;
};

RHKH_DEVICE bool is_padding(int64_t answer) { return answer == -1; }

// The answer, or -1 if it is no candidate.
RHKH_DEVICE int32_t checked_answer(const SoftmaxLoss& op, int64_t query) {
  const int64_t answer = op.answers[query];
  return op.scores.is_candidate(answer) ? answer : -1;
}

// One block.
__global__ void find_shares(SoftmaxLoss op, Shares* shares) {
  const TargetScores& in = op.scores;
  const auto queries =
      block_sum<int64_t>(in.count, [&](int64_t i) { return !is_padding(op.answers[i]); });
  const int64_t checked = in.bias && op.smoothing != 0.0f ? in.candidates : 0;
  const auto removed =
      block_sum<int64_t>(checked, [&](int64_t i) { return is_removed(in.bias, i); });
  if (threadIdx.x == 0) *shares = {1.0f / greater(queries, 1), 1.0f / (in.candidates - removed)};
}

// One block.
__global__ void find_mean(SoftmaxLoss op, const Shares* shares) {
  const float total = block_sum<float>(op.scores.count, [&](int64_t i) { return op.losses[i]; });
  if (threadIdx.x == 0) *op.mean = total * shares->query;
}

template <Precision kPrecision, bool kWithGradient>
__global__ void __launch_bounds__(kBlockThreads, 1)
    sweep_candidates(SoftmaxLoss op, SweepPlan<kPrecision> plan, FirstSweep out) {
  const TargetScores& in = op.scores;
  Sweep<kPrecision, kWithGradient> sweep(plan);
  Slab rival_sums = {};
  // Between panels these wait in shared memory: the products need the registers.
  Partial* parked = sweep.template spare_memory<Partial>() + threadIdx.x;
  int answer[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    parked[half * kBlockThreads] = {};
    answer[half] = sweep.has_row(half) ? checked_answer(op, sweep.row(half)) : -1;
  }

  for (int panel = sweep.first_panel(); panel < sweep.end_panel(); ++panel) {
    Tile tile;
    score_panel(sweep, panel, in.bias, tile);
    const int room = sweep.length(panel) - Fragment::first_column();
    Partial own[2] = {parked[0], parked[kBlockThreads]};
    float peak[2] = {own[0].peak, own[1].peak}, fade[2];
    for_each_element(tile, [&](float& score, int half, int offset) {
      if (offset >= room) score = -INFINITY;
      if (score > -INFINITY) own[half].total += score;
      peak[half] = fmaxf(peak[half], score);
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      peak[half] = lane_max<kLanesPerRow>(peak[half]);
      fade[half] = fast_exp(own[half].peak - peak[half]);
      own[half].peak = peak[half];
      own[half].mass *= fade[half];
    }
    // The answer's term nearly cancels once the model is sure, so it is not rounded to bfloat16.
    const int first = panel * kPanelRows + Fragment::first_column();
    for_each_element(tile, [&](float& element, int half, int offset) {
      const float weight = fast_exp(element - peak[half]);
      const bool is_answer = answer[half] - first == offset;
      own[half].mass += weight;
      if (is_answer) own[half].answer_score = element;
      element = is_answer ? 0.0f : weight;
    });
    parked[0] = own[0];
    parked[kBlockThreads] = own[1];
    if constexpr (kWithGradient) {
#pragma unroll
      for (Fragment& sums : rival_sums) {
#pragma unroll
        for (int i = 0; i < Fragment::kSize; ++i) sums.at[i] *= fade[Fragment::half(i)];
      }
      sweep.accumulate(rival_sums, tile);
    }
  }

  if (kWithGradient) sweep.store(rival_sums, out.rival_sums + blockIdx.y * in.count * in.d, in.d);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Partial own = parked[half * kBlockThreads];
    const Partial partial{own.peak, lane_sum<kLanesPerRow>(own.mass),
                          lane_sum<kLanesPerRow>(own.total),
                          lane_sum<kLanesPerRow>(own.answer_score)};
    if (sweep.has_row(half) && Fragment::first_column() == 0 && blockIdx.z == 0) {
      out.partials[blockIdx.y * in.count + sweep.row(half)] = partial;
    }
  }
}

// A thread for each column of a query's gradient, or for each query if there is none. `gradients`
// is whole panels long.
__global__ void join_splits(SoftmaxLoss op, FirstSweep sweep, ScoreGradient* gradients) {
  const TargetScores& in = op.scores;
  const int64_t width = gradients ? in.d : 1;
  const int64_t query = thread_in_grid() / width, col = thread_in_grid() % width;
  if (query >= round_up(in.count, kPanelRows)) return;
  if (query >= in.count || is_padding(op.answers[query])) {
    if (gradients && col == 0) gradients[query] = {INFINITY, 0.0f, 0.0f, -1};
    if (query < in.count && col == 0) op.losses[query] = 0.0f;
    if (query < in.count && gradients) op.grad_queries[query * in.d + col] = 0.0f;
    return;
  }

  Partial all;
  for (int64_t split = 0; split < sweep.splits; ++split) {
    all.peak = fmaxf(all.peak, sweep.partials[split * in.count + query].peak);
  }
  float rival_sum = 0.0f;
#pragma unroll 4
  for (int64_t split = 0; split < sweep.splits; ++split) {
    const int64_t row = split * in.count + query;
    const Partial partial = sweep.partials[row];
    const float fade = expf(partial.peak - all.peak);
    all.mass += fade * partial.mass;
    all.total += partial.total;
    all.answer_score += partial.answer_score;
    if (gradients) rival_sum += fade * sweep.rival_sums[row * in.d + col];
  }
  const int32_t answer = checked_answer(op, query);
  const float answer_score = answer < 0 ? NAN : all.answer_score;
  if (col == 0) {
    op.losses[query] = smoothed_loss(all.peak, logf(all.mass), answer_score,
                                     all.total * sweep.shares->candidate, op.smoothing);
  }
  if (!gradients) return;

  const float share = sweep.shares->query, uniform = op.smoothing * sweep.shares->candidate;
  const float surplus = fast_exp(answer_score - all.peak) / all.mass - (1.0f - op.smoothing);
  float grad = rival_sum / all.mass;
  if (answer >= 0) grad += surplus * in.table[answer * in.d + col];
  if (sweep.table_sum) grad -= uniform * sweep.table_sum[col];
  op.grad_queries[query * in.d + col] = share * grad;
  if (col == 0) gradients[query] = {all.peak, share / all.mass, share * uniform, answer};
}

// `out` is the gradients of the table and the bias. Each split writes its own, one after another.
template <Precision kPrecision>
__global__ void __launch_bounds__(kBlockThreads, 1)
    sweep_queries(SoftmaxLoss op, SweepPlan<kPrecision> plan, const ScoreGradient* gradients,
                  const Shares* shares, SplitRow out) {
  Sweep<kPrecision, true> sweep(plan);
  Slab grad_table = {};
  const float hit = shares->query * (1.0f - op.smoothing);
  float bias[2], grad_bias[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    bias[half] = op.scores.bias && sweep.has_row(half) ? op.scores.bias[sweep.row(half)] : 0.0f;
  }

  for (int panel = sweep.first_panel(); panel < sweep.end_panel(); ++panel) {
    Tile tile;
    sweep.template multiply<true>(tile);  // the first sweep's bits, so none exceeds its peak
    const ScoreGradient* own = gradients + int64_t{panel} * kPanelRows + Fragment::first_column();
    for_each_element(tile, [&](float& element, int half, int offset) {
      const ScoreGradient query = own[offset];
      element = query.scale * fast_exp(element + bias[half] - query.peak);
      if (bias[half] > -INFINITY) element -= query.uniform;
      if (query.answer == sweep.row(half)) element -= hit;
      grad_bias[half] += element;
    });
    sweep.accumulate(grad_table, tile);
  }

  const int64_t shift = blockIdx.y * out.size();
  sweep.store(grad_table, out.head + shift, op.scores.d);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = lane_sum<kLanesPerRow>(grad_bias[half]);
    if (op.grad_bias && sweep.has_row(half) && Fragment::first_column() == 0 && blockIdx.z == 0) {
      out.tail[shift + sweep.row(half)] = sum;
    }
  }
}

template <Precision kPrecision>
void run_in(const SoftmaxLoss& op, const SplitRow& grad_candidates, const Launch& launch) {
  const TargetScores& in = op.scores;
  const bool with_grad = op.grad_table != nullptr;
  const auto queries =
      pack<kPrecision>(launch, dense_matrix(in.queries, in.count, in.d), with_grad);
  const auto table =
      pack<kPrecision>(launch, dense_matrix(in.table, in.candidates, in.d), with_grad);
  const int64_t padded_count = queries.panels * int64_t{kPanelRows};

  const SweepPlan<kPrecision> first_plan(queries, table);
  FirstSweep first{};
  first.splits = first_plan.splits();
  first.partials = launch.scratch<Partial>(first.splits * in.count);
  first.shares = launch.scratch<Shares>(1);
  start(launch, find_shares, kSummingBlock, op, first.shares);
  ScoreGradient* gradients = nullptr;
  if (with_grad) {
    gradients = launch.scratch<ScoreGradient>(padded_count);
    first.rival_sums = launch.scratch<float>(first.splits * in.count * in.d);
    if (op.smoothing != 0.0f) {
      first.table_sum = launch.scratch<float>(in.d);
      sum_rows(launch, in.table, in.candidates, {first.table_sum, in.d}, in.bias);
    }
  }
  start(launch,
        with_grad ? sweep_candidates<kPrecision, true> : sweep_candidates<kPrecision, false>,
        first_plan.grid(2 * kBlockThreads * sizeof(Partial)), op, first_plan, first);
  start(launch, join_splits, thread_per_item(padded_count * (with_grad ? in.d : 1)), op, first,
        gradients);
  start(launch, find_mean, kSummingBlock, op, first.shares);
  if (!with_grad) return;

  const SweepPlan<kPrecision> plan(table, queries);
  SplitRow parts = grad_candidates;
  if (plan.splits() > 1) {
    parts.head = launch.scratch<float>(plan.splits() * parts.size());
    parts.tail = parts.head + parts.head_size;
  }
  start(launch, sweep_queries<kPrecision>, plan.grid(), op, plan, gradients, first.shares, parts);
  if (plan.splits() > 1) sum_rows(launch, parts.head, plan.splits(), grad_candidates);
}

}  // namespace

void run(Tag, const SoftmaxLoss& op, const Launch& launch) {
  const TargetScores& in = op.scores;
  const SplitRow grad_candidates{op.grad_table, op.grad_table ? in.candidates * in.d : 0,
                                 op.grad_bias, op.grad_bias ? in.candidates : 0};
  if (in.count == 0) {
    fill_with_zeros(launch, op.mean, sizeof(float));
    return sum_rows(launch, nullptr, 0, grad_candidates);
  }
  if (op.precision == Precision::kBfloat16) {
    return run_in<Precision::kBfloat16>(op, grad_candidates, launch);
  }
  run_in<Precision::kFloat32>(op, grad_candidates, launch);
}

}  // namespace rhkh::cuda
