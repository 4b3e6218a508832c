#include "bindings/call.h"
#include "ops/circular_correlation.h"

namespace rhkh {

void bind_encoder(py::module_&);
void bind_layers(py::module_&);
void bind_nconve_scores(py::module_&);
void bind_scoring(py::module_&);
void bind_evidence(py::module_&);

namespace {

std::vector<std::string> available_isas() {
  std::vector<std::string> names{"baseline", "avx2", "avx512", "avx512_bf16"};
  names.resize(static_cast<size_t>(widest_isa()) + 1);
  return names;
}

void select_isa(const std::string& name) {
  const auto names = available_isas();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::invalid_argument("this CPU cannot run " + name);
  active_isa = static_cast<Isa>(found - names.begin());
}

}  // namespace

PYBIND11_MODULE(_rhkh_native, module) {
  module.doc() = "Kernels of rhkh_ext. Call them through rhkh_ext.ops.";
#ifdef RHKH_WITH_CUDA
  module.attr("cuda_compiled") = true;
  module.def("compiled_architecture", &cuda::compiled_architecture);
#else
  module.attr("cuda_compiled") = false;
#endif
#ifdef RHKH_WITH_OPENMP
  module.attr("openmp_compiled") = true;
#else
  module.attr("openmp_compiled") = false;
#endif
  module.attr("max_direct_width") = kMaxDirectWidth;
  module.def("available_isas", &available_isas);
  module.def("active_isa", [] { return available_isas()[static_cast<size_t>(active_isa)]; });
  module.def("select_isa", &select_isa);
  py::class_<Call>(module, "Call")
      .def(py::init<std::string, int, std::uintptr_t, int, py::function>())
      .def("results", &Call::results);
  bind_encoder(module);
  bind_layers(module);
  bind_nconve_scores(module);
  bind_scoring(module);
  bind_evidence(module);
}

}  // namespace rhkh
