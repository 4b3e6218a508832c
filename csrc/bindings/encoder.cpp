// Bindings of the ops that sample messages, and pass them in the Fourier domain.
#include "bindings/call.h"
#include "bindings/fact_index.h"
#include "ops/circular_correlation.h"
#include "ops/distinct_ids.h"
#include "ops/fourier.h"
#include "ops/rhnn_aggregate.h"
#include "ops/sample_messages.h"
#include "ops/transpose_plan.h"

namespace rhkh {

void bind_encoder(py::module_& module) {
  module.def("circular_correlation", [](Call& call, Tensor a, Tensor b, bool convolve, Tensor out) {
    const int64_t rows = a.size(0), d = a.size(1);
    call.require(d <= kMaxDirectWidth, "rows are too wide for the direct kernel");
    call.run(CircularCorrelation{rows, d, call.dense("a", a, {rows, d}),
                                 call.dense("b", b, {rows, d}), convolve,
                                 call.dense("out", out, {rows, d})});
  });

  module.def("fourier", [](Call& call, Tensor x, bool inverse, Tensor out) {
    const int64_t rows = x.size(0), d = x.size(1);
    call.require(d > 0 && d <= kMaxDirectWidth, "rows are empty or too wide");
    call.run(Fourier{rows, d, call.dense("x", x, {rows, d}), inverse,
                     call.dense("out", out, {rows, d})});
  });

  module.def("rhnn_aggregate", [](Call& call, Tensor left, Tensor right, Tensor offsets,
                                  Tensor indices, Tensor weights, bool conjugate, Tensor out) {
    const int64_t rows = out.size(0), d = out.size(1), entries = weights.size(0);
    call.run(RhnnAggregate{rows, entries, d, call.dense("left", left, {left.size(0), d}),
                           call.dense("right", right, {right.size(0), d}),
                           call.dense<int64_t>("offsets", offsets, {rows + 1}),
                           call.dense<int32_t>("indices", indices, {entries, 2}),
                           call.dense("weights", weights, {entries}), conjugate,
                           call.dense("out", out, {rows, d})});
  });

  module.def("sample_messages", [](Call& call, Tensor fact_offsets, Tensor entities, Tensor slots,
                                   Tensor member_offsets, Tensor members, Tensor receivers,
                                   Tensor draws, int64_t fanout, Tensor hidden, Tensor offsets) {
    const int64_t count = receivers.size(0);
    call.require(fanout > 0, "the fanout must be positive");
    call.run(SampleMessages{
        fact_index(call, fact_offsets, entities, slots, member_offsets, members), count, fanout,
        hidden.size(0), id_list(call, "receivers", receivers),
        call.dense<int64_t>("draws", draws, {count}), id_list(call, "hidden", hidden),
        call.dense<int64_t>("offsets", offsets, {count + 1})});
  });

  module.def(
      "transpose_plan", [](Call& call, Tensor offsets, Tensor keys, Tensor others, Tensor weights,
                           Tensor out_offsets, Tensor out_indices, Tensor out_weights) {
        const int64_t rows = offsets.size(0) - 1, entries = keys.size(0);
        const int64_t num_keys = out_offsets.size(0) - 1;
        call.require(rows >= 0 && num_keys >= 0, "offsets is empty");
        call.run(TransposePlan{rows, entries, num_keys, id_list(call, "offsets", offsets),
                               call.dense<int32_t>("keys", keys, {entries}),
                               call.dense<int32_t>("others", others, {entries}),
                               call.dense("weights", weights, {entries}),
                               call.dense<int64_t>("out_offsets", out_offsets, {num_keys + 1}),
                               call.dense<int32_t>("out_indices", out_indices, {entries, 2}),
                               call.dense("out_weights", out_weights, {entries})});
      });

  module.def("distinct_ids", [](Call& call, Tensor ids, int64_t total, Tensor places) {
    call.require(total >= 0, "the total is negative");
    call.run(DistinctIds{ids.size(0), total, id_list(call, "ids", ids),
                         call.dense<int64_t>("places", places, {ids.size(0)})});
  });
}

}  // namespace rhkh
