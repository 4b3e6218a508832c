// Bindings of the ops that score every candidate of a query.
#include "bindings/call.h"
#include "ops/rank.h"
#include "ops/softmax_loss.h"
#include "ops/survey.h"
#include "ops/topk.h"
#include "ops/trace_bound.h"

namespace rhkh {
namespace {

TargetScores target_scores(Call& call, Tensor queries, Tensor table, OptionalTensor bias) {
  const int64_t count = queries.size(0), candidates = table.size(0), d = queries.size(1);
  call.require(candidates > 0 && d > 0, "the table is empty");
  call.require(candidates <= INT32_MAX, "the table has 2^31 rows or more");
  return {count,
          candidates,
          d,
          call.dense("queries", queries, {count, d}),
          call.dense("table", table, {candidates, d}),
          call.dense("bias", bias, {candidates})};
}

CandidateLists candidate_lists(Call& call, int64_t count, OptionalTensor offsets,
                               OptionalTensor ids) {
  call.require(offsets.has_value() == ids.has_value(), "offsets and ids go together");
  const int64_t total = ids ? ids->size(0) : 0;
  return {call.dense<int64_t>("offsets", offsets, {count + 1}),
          call.dense<int64_t>("ids", ids, {total}), total};
}

Adjustments adjustments(Call& call, int64_t count, OptionalTensor excluded_offsets,
                        OptionalTensor excluded_ids, OptionalTensor shifted_offsets,
                        OptionalTensor shifted_ids, OptionalTensor shifts) {
  call.require(shifts.has_value() == shifted_ids.has_value(), "shifts and their ids go together");
  const CandidateLists shifted = candidate_lists(call, count, shifted_offsets, shifted_ids);
  return {candidate_lists(call, count, excluded_offsets, excluded_ids), shifted,
          call.dense("shifts", shifts, {shifted.total})};
}

}  // namespace

void bind_scoring(py::module_& module) {
  module.def("softmax_loss",
             [](Call& call, Tensor queries, Tensor table, OptionalTensor bias, Tensor answers,
                float smoothing, bool bf16, Tensor mean, Tensor losses, OptionalTensor grad_queries,
                OptionalTensor grad_table, OptionalTensor grad_bias) {
               const auto s = target_scores(call, queries, table, bias);
               call.require(grad_queries.has_value() == grad_table.has_value() &&
                                grad_bias.has_value() == (grad_table && bias),
                            "the gradients go together");
               call.run(SoftmaxLoss{s, call.dense<int64_t>("answers", answers, {s.count}),
                                    smoothing, precision_of(bf16), call.dense("mean", mean, {}),
                                    call.dense("losses", losses, {s.count}),
                                    call.dense("grad_queries", grad_queries, {s.count, s.d}),
                                    call.dense("grad_table", grad_table, {s.candidates, s.d}),
                                    call.dense("grad_bias", grad_bias, {s.candidates})});
             });

  module.def("trace_bound", [](Call& call, Tensor queries, Tensor table, Tensor answers,
                               Tensor bound, Tensor slopes) {
    const auto s = target_scores(call, queries, table, {});
    call.run(TraceBound{s, call.dense<int64_t>("answers", answers, {s.count}),
                        call.dense("bound", bound, {}), call.dense("slopes", slopes, {2, s.d})});
  });

  module.def("trace_bound_backward", [](Call& call, Tensor queries, Tensor table, Tensor answers,
                                        Tensor slopes, Tensor grad, Tensor grad_queries,
                                        Tensor grad_answers) {
    const auto s = target_scores(call, queries, table, {});
    call.run(TraceBoundBackward{s, call.dense<int64_t>("answers", answers, {s.count}),
                                call.dense("slopes", slopes, {2, s.d}),
                                call.dense("grad", grad, {}),
                                call.dense("grad_queries", grad_queries, {s.count, s.d}),
                                call.dense("grad_answers", grad_answers, {s.count, s.d})});
  });

  module.def("rank",
             [](Call& call, Tensor queries, Tensor table, OptionalTensor bias, Tensor answers,
                OptionalTensor excluded_offsets, OptionalTensor excluded_ids,
                OptionalTensor shifted_offsets, OptionalTensor shifted_ids, OptionalTensor shifts,
                Tensor best, Tensor worst) {
               const auto s = target_scores(call, queries, table, bias);
               call.run(Rank{s, call.dense<int64_t>("answers", answers, {s.count}),
                             adjustments(call, s.count, excluded_offsets, excluded_ids,
                                         shifted_offsets, shifted_ids, shifts),
                             call.dense<int64_t>("best", best, {s.count}),
                             call.dense<int64_t>("worst", worst, {s.count})});
             });

  module.def("survey", [](Call& call, Tensor queries, Tensor table, OptionalTensor bias,
                          Tensor answer_offsets, Tensor answers, OptionalTensor excluded_offsets,
                          OptionalTensor excluded_ids, OptionalTensor shifted_offsets,
                          OptionalTensor shifted_ids, OptionalTensor shifts,
                          OptionalTensor skipped_offsets, OptionalTensor skipped_ids, Tensor ranks,
                          Tensor levels, Tensor scores, Tensor top_ids) {
    const auto s = target_scores(call, queries, table, bias);
    const int64_t k = scores.size(1), total = answers.size(0);
    call.require(k <= s.candidates, "k must be at most the table's length");
    call.run(Survey{s, candidate_lists(call, s.count, answer_offsets, answers),
                    adjustments(call, s.count, excluded_offsets, excluded_ids, shifted_offsets,
                                shifted_ids, shifts),
                    candidate_lists(call, s.count, skipped_offsets, skipped_ids), k,
                    call.dense<int64_t>("ranks", ranks, {total, 2, 2}),
                    call.dense("levels", levels, {total, 2, 3}),
                    call.dense("scores", scores, {s.count, k}),
                    call.dense<int64_t>("top_ids", top_ids, {s.count, k})});
  });

  module.def("topk", [](Call& call, Tensor queries, Tensor table, OptionalTensor bias,
                        OptionalTensor excluded_offsets, OptionalTensor excluded_ids,
                        OptionalTensor shifted_offsets, OptionalTensor shifted_ids,
                        OptionalTensor shifts, Tensor scores, Tensor top_ids) {
    const auto s = target_scores(call, queries, table, bias);
    const int64_t k = scores.size(1);
    call.require(k >= 1 && k <= s.candidates, "k must be between 1 and the table's length");
    call.run(Topk{s,
                  adjustments(call, s.count, excluded_offsets, excluded_ids, shifted_offsets,
                              shifted_ids, shifts),
                  k, call.dense("scores", scores, {s.count, k}),
                  call.dense<int64_t>("top_ids", top_ids, {s.count, k})});
  });
}

}  // namespace rhkh
