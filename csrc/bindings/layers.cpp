// Bindings of the ops that layers and the optimiser are made of.
#include "bindings/call.h"
#include "bindings/conv_inputs.h"
#include "ops/adaptive_step.h"
#include "ops/add_rows.h"
#include "ops/bilinear.h"
#include "ops/conv_features.h"
#include "ops/leave_one_out.h"
#include "ops/linear.h"
#include "ops/norm_activate.h"

namespace rhkh {
namespace {

NormActivateInputs norm_inputs(Call& call, Tensor x, Tensor gain, Tensor shift,
                               const std::string& activation, float dropout, OptionalTensor seed) {
  const int64_t rows = x.size(0), d = x.size(1);
  call.require(dropout >= 0 && dropout < 1, "dropout must be in [0, 1)");
  return {rows,
          d,
          call.dense("x", x, {rows, d}),
          call.dense("gain", gain, {d}),
          call.dense("shift", shift, {d}),
          call.activation(activation),
          dropout,
          call.dense<int64_t>("seed", seed, {1})};
}

AdaptiveStep step_of(Call& call, Tensor parameter, Tensor grad, OptionalTensor mean, Tensor square,
                     Tensor coefficients, OptionalTensor ids) {
  const int64_t total = parameter.size(0), width = parameter.size(1);
  const int64_t rows = ids ? ids->size(0) : total;
  const float* values =
      call.dense("coefficients", coefficients, {sizeof(StepCoefficients) / sizeof(float)});
  return {rows,
          width,
          call.dense("grad", grad, {rows, width}),
          call.dense<int64_t>("ids", ids, {rows}),
          reinterpret_cast<const StepCoefficients*>(values),
          call.dense("parameter", parameter, {total, width}),
          call.dense("mean", mean, {total, width}),
          call.dense("square", square, {total, width})};
}

}  // namespace

void bind_layers(py::module_& module) {
  module.def("linear", [](Call& call, Tensor x, Tensor weight, OptionalTensor bias, bool bf16,
                          bool split_sum, Tensor out) {
    const int64_t rows = x.size(0), depth = x.size(1), cols = weight.size(1);
    const bool per_row = bias && bias->rank == 2;
    call.run(Linear{
        call.matrix("x", x, rows, depth), call.matrix("weight", weight, depth, cols),
        per_row ? call.dense("bias", bias, {rows, cols}) : call.dense("bias", bias, {cols}),
        per_row ? cols : 0, precision_of(bf16), split_sum, call.dense("out", out, {rows, cols})});
  });

  module.def("norm_activate",
             [](Call& call, Tensor x, Tensor gain, Tensor shift, const std::string& activation,
                float dropout, OptionalTensor seed, Tensor out) {
               const auto in = norm_inputs(call, x, gain, shift, activation, dropout, seed);
               call.run(NormActivate{in, call.dense("out", out, {in.rows, in.d})});
             });

  module.def("norm_activate_backward",
             [](Call& call, Tensor grad_out, Tensor x, Tensor gain, Tensor shift,
                const std::string& activation, float dropout, OptionalTensor seed, Tensor grad_x,
                Tensor grad_gain, Tensor grad_shift) {
               const auto in = norm_inputs(call, x, gain, shift, activation, dropout, seed);
               call.run(NormActivateBackward{in, call.dense("grad_out", grad_out, {in.rows, in.d}),
                                             call.dense("grad_x", grad_x, {in.rows, in.d}),
                                             call.dense("grad_gain", grad_gain, {in.d}),
                                             call.dense("grad_shift", grad_shift, {in.d})});
             });

  module.def("conv_features",
             [](Call& call, Tensor images, Tensor filters, Tensor bias,
                OptionalTensor channel_scale, const std::string& activation, Tensor features) {
               const auto in = conv_inputs(call, images, filters, channel_scale, activation);
               call.run(ConvFeatures{
                   in, call.dense("bias", bias, {in.channels}),
                   call.dense("features", features, {in.count, in.channels * in.out_area()})});
             });

  module.def("conv_features_backward",
             [](Call& call, Tensor grad_features, Tensor features, Tensor images, Tensor filters,
                OptionalTensor channel_scale, const std::string& activation, Tensor grad_images,
                Tensor grad_filters, Tensor grad_bias) {
               const auto in = conv_inputs(call, images, filters, channel_scale, activation);
               const int64_t width = in.channels * in.out_area();
               call.run(ConvFeaturesBackward{
                   in, call.dense("features", features, {in.count, width}),
                   call.dense("grad_features", grad_features, {in.count, width}),
                   call.dense("grad_images", grad_images, {in.count, in.height, in.width}),
                   call.dense("grad_filters", grad_filters, {in.channels, in.size, in.size}),
                   call.dense("grad_bias", grad_bias, {in.channels})});
             });

  module.def("leave_one_out", [](Call& call, Tensor x, Tensor offsets, bool product,
                                 OptionalTensor grad, Tensor out, OptionalTensor grad_x) {
    const int64_t rows = x.size(0), d = x.size(1), segments = offsets.size(0) - 1;
    call.require(segments >= 0, "offsets is empty");
    call.require(grad.has_value() == grad_x.has_value(), "grad and grad_x go together");
    call.run(LeaveOneOut{rows, segments, d, call.dense("x", x, {rows, d}),
                         call.dense<int64_t>("offsets", offsets, {segments + 1}), product,
                         call.dense("grad", grad, {rows, d}), call.dense("out", out, {rows, d}),
                         call.dense("grad_x", grad_x, {rows, d})});
  });

  module.def(
      "bilinear", [](Call& call, Tensor x, Tensor weights, Tensor slots, Tensor offsets,
                     float scale, OptionalTensor grad, Tensor out, OptionalTensor grad_weights) {
        const int64_t rows = x.size(0), d = x.size(1), segments = offsets.size(0) - 1;
        const int64_t num_slots = weights.size(0);
        call.require(segments >= 0 && (num_slots > 0 || rows == 0), "offsets or weights is empty");
        call.require(grad.has_value() == grad_weights.has_value(), "the gradients go together");
        call.run(Bilinear{rows, segments, d, num_slots, call.dense("x", x, {rows, d}),
                          call.dense("weights", weights, {num_slots, 2 * d}),
                          call.dense<int64_t>("slots", slots, {rows}),
                          call.dense<int64_t>("offsets", offsets, {segments + 1}), scale,
                          call.dense("grad", grad, {rows, d}), call.dense("out", out, {rows, d}),
                          call.dense("grad_weights", grad_weights, {rows, 2 * d})});
      });

  module.def("add_rows", [](Call& call, Tensor values, Tensor ids, OptionalTensor base,
                            int64_t rows, Tensor table) {
    const int64_t count = ids.size(0), d = values.size(1);
    call.run(AddRows{count, rows, d, call.dense<int64_t>("ids", ids, {count}),
                     call.dense("values", values, {count, d}), call.dense("base", base, {rows, d}),
                     call.dense("table", table, {rows, d})});
  });

  using Tensors = std::vector<Tensor>;
  using OptionalTensors = std::vector<OptionalTensor>;
  module.def("adaptive_step",
             [](Call& call, Tensors parameters, Tensors grads, OptionalTensors means,
                Tensors squares, Tensors coefficients, OptionalTensors ids) {
               std::vector<AdaptiveStep> steps;
               for (size_t i = 0; i < parameters.size(); ++i) {
                 steps.push_back(step_of(call, parameters[i], grads.at(i), means.at(i),
                                         squares.at(i), coefficients.at(i), ids.at(i)));
               }
               call.run(AdaptiveSteps{std::ssize(steps), steps.data()});
             });
}

}  // namespace rhkh
