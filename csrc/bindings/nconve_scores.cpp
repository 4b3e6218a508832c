// Bindings of the op that puts candidates inside N-ConvE's convolution.
#include "ops/nconve_scores.h"

#include "bindings/call.h"
#include "bindings/conv_inputs.h"

namespace rhkh {
namespace {

NConvETerms nconve_terms(Call& call, Tensor images, Tensor shifts, Tensor filters,
                         Tensor filter_bias, Tensor projection, Tensor list_offsets,
                         OptionalTensor channel_scale, const std::string& activation, bool bf16) {
  const ConvInputs contexts = conv_inputs(call, images, filters, channel_scale, activation);
  const int64_t channels = contexts.channels;
  const int64_t lists = shifts.size(0), candidates = shifts.size(1), d = shifts.size(2);
  call.require(channels > 0, "there are no filters");
  call.require(d > 0 && d <= contexts.height * contexts.width, "the shifts must fit the images");
  return {contexts,
          call.dense("filter_bias", filter_bias, {channels}),
          lists,
          candidates,
          d,
          call.dense("shifts", shifts, {lists, candidates, d}),
          call.dense<int64_t>("list_offsets", list_offsets, {lists + 1}),
          call.dense("projection", projection, {channels * contexts.out_area(), d}),
          precision_of(bf16)};
}

// Binds `body`, whose NConvETerms argument Python passes as the arguments of nconve_terms.
template <class... Rest>
auto with_terms(void (*body)(Call&, const NConvETerms&, Rest...)) {
  return [body](Call& call, Tensor images, Tensor shifts, Tensor filters, Tensor filter_bias,
                Tensor projection, Tensor list_offsets, OptionalTensor channel_scale,
                const std::string& activation, bool bf16, Rest... rest) {
    body(call,
         nconve_terms(call, images, shifts, filters, filter_bias, projection, list_offsets,
                      channel_scale, activation, bf16),
         rest...);
  };
}

void nconve_scores(Call& call, const NConvETerms& t, Tensor base, Tensor gain, Tensor offset,
                   Tensor readers, Tensor reader_offsets, Tensor scores,
                   OptionalTensor magnitudes) {
  const int64_t contexts = t.contexts.count, count = readers.size(0);
  call.run(
      NConvEScores{t,
                   call.dense("base", base, {contexts, t.d}),
                   nullptr,
                   {call.dense("gain", gain, {t.d}), call.dense("offset", offset, {t.d}), count,
                    call.dense<int64_t>("reader_offsets", reader_offsets, {contexts + 1}),
                    call.dense("readers", readers, {count, t.d}),
                    call.dense("scores", scores, {count, t.candidates}),
                    call.dense("magnitudes", magnitudes, {contexts, t.candidates, 2})}});
}

void nconve_projected(Call& call, const NConvETerms& t, Tensor base, Tensor projected) {
  const int64_t contexts = t.contexts.count;
  call.run(NConvEScores{t,
                        call.dense("base", base, {contexts, t.d}),
                        call.dense("projected", projected, {contexts, t.candidates, t.d}),
                        {}});
}

void nconve_backward(Call& call, const NConvETerms& t, Tensor grad, Tensor grad_images,
                     Tensor grad_shifts, Tensor grad_filters, Tensor grad_filter_bias,
                     Tensor grad_projection) {
  const ConvInputs& c = t.contexts;
  call.run(
      NConvEScoresBackward{t, call.dense("grad", grad, {c.count, t.candidates, t.d}),
                           call.dense("grad_images", grad_images, {c.count, c.height, c.width}),
                           call.dense("grad_shifts", grad_shifts, {t.lists, t.candidates, t.d}),
                           call.dense("grad_filters", grad_filters, {c.channels, c.size, c.size}),
                           call.dense("grad_filter_bias", grad_filter_bias, {c.channels}),
                           call.dense("grad_projection", grad_projection, {t.features(), t.d})});
}

}  // namespace

void bind_nconve_scores(py::module_& module) {
  module.def("nconve_scores", with_terms(&nconve_scores));
  module.def("nconve_projected", with_terms(&nconve_projected));
  module.def("nconve_projected_backward", with_terms(&nconve_backward));
}

}  // namespace rhkh
