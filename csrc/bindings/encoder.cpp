// Bindings of the ops that pass messages in the Fourier domain.
#include "bindings/call.h"
#include "ops/circular_correlation.h"
#include "ops/fourier.h"
#include "ops/rhnn_aggregate.h"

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
}

}  // namespace rhkh
