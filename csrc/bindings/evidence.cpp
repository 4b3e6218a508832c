// Bindings of the ops that gather evidence from the training facts, and that weigh it.
#include "bindings/fact_index.h"
#include "ops/nearness_evidence.h"
#include "ops/overlap_evidence.h"
#include "ops/pair_evidence.h"
#include "ops/path_evidence.h"
#include "ops/peer_evidence.h"

namespace rhkh {
namespace {

// Reads a call's arguments in order. Python passes a struct as its fields, one after another.
class Fields {
 public:
  Fields(Call& call, const py::args& arguments) : call_(call), arguments_(arguments) {}

  template <class T = int64_t>
  T number() {
    return arguments_[next_++].cast<T>();
  }

  // The size of the next tensor.
  int64_t size(int axis = 0) const { return arguments_[next_].cast<Tensor>().size(axis); }

  template <class T = int64_t>
  T* array(const char* name, Call::Shape shape) {
    return call_.dense<T>(name, arguments_[next_++].cast<OptionalTensor>(), shape);
  }

  Tensor tensor() { return arguments_[next_++].cast<Tensor>(); }

  const int64_t* ids(const char* name) { return id_list(call_, name, tensor()); }

  FactIndex fact_index() {
    const Tensor parts[] = {tensor(), tensor(), tensor(), tensor(), tensor()};
    return rhkh::fact_index(call_, parts[0], parts[1], parts[2], parts[3], parts[4]);
  }

  RoleCounts role_counts() { return {ids("role offsets"), ids("role slots"), ids("role counts")}; }

  Queries queries() {
    const int64_t pairs = size();
    Queries out{0, ids("given"), array("roles", {pairs}), array("given slots", {pairs}), nullptr};
    count_ = out.count = size();
    out.list = reinterpret_cast<Query*>(array("queries", {count_, sizeof(Query) / 8}));
    return out;
  }

  Links links() {
    if (count_ < 0) count_ = size();
    Links out{0, array("starts", {count_}), array("sizes", {count_}), nullptr};
    out.room = size() / greater(count_, 1);
    out.items = reinterpret_cast<Link*>(array<int32_t>("links", {size(), sizeof(Link) / 4}));
    return out;
  }

  Weights weights() {
    const int64_t rows = size();
    call_.require(rows > 0 && !(rows & (rows - 1)), "a table's length must be a power of two");
    return {array<float>("weights", {rows, 2}), static_cast<uint32_t>(rows - 1),
            array<float>("state", {rows, 4})};
  }

  Sources sources() {
    Sources out{number(), 0, {}};
    call_.require(out.count > 0 && out.count <= Sources::kMax, "there must be 1 to 8 sources");
    for (int64_t s = 0; s < out.count; ++s) out.list[s] = {links(), {weights(), weights()}};
    out.queries = count_;
    return out;
  }

  int64_t count() const { return count_; }

 private:
  Call& call_;
  const py::args& arguments_;
  size_t next_ = 0;
  int64_t count_ = -1;  // of the queries
};

Nearness nearness(Fields& in) {
  const FactIndex index = in.fact_index();
  ValueIndex values;
  values.num_entities = in.size();
  values.ranks = in.ids("ranks");
  values.slots = reinterpret_cast<ValueIndex::Slot*>(in.array("slots", {in.size(), 3}));
  values.num_values = in.size();
  values.values = in.ids("values");
  values.value_entities = in.array("value entities", {values.num_values});
  values.rates = in.array<float>("rates", {in.size(), ValueIndex::kScales});
  values.offsets = in.ids("offsets");
  const int64_t size = in.size();
  values.points = in.ids("points");
  values.entries = reinterpret_cast<ValueIndex::Entry*>(in.array<int32_t>("entries", {size, 2}));
  return {index, values, in.queries(), in.number()};
}

// `read` gives the op. Braces evaluate their items from left to right.
template <class Read>
void define(py::module_& module, const char* name, Read read) {
  module.def(name, [read](Call& call, const py::args& arguments) {
    Fields fields(call, arguments);
    call.run(read(fields));
  });
}

}  // namespace

void bind_evidence(py::module_& module) {
  module.attr("max_peer_positions") = kMaxPeerPositions;
  module.attr("max_affinity_slots") = DescribeCandidates::kMaxSlots;

  define(module, "overlap_evidence", [](Fields& in) {
    return OverlapEvidence{in.fact_index(),        in.queries(), in.ids("slot relations"),
                           in.ids("slot arities"), in.number(),  in.links()};
  });

  define(module, "path_evidence", [](Fields& in) {
    return PathEvidence{in.fact_index(), in.queries(), in.number(),
                        in.number(),     in.number(),  in.links()};
  });

  define(module, "peer_evidence", [](Fields& in) {
    const int64_t size = in.size();
    const AnswerIndex index{size,
                            in.ids("entities"),
                            in.array("asked", {size}),
                            in.array("positions", {size}),
                            in.ids("answer offsets"),
                            in.array("places", {size})};
    return PeerEvidence{index, in.queries(), in.ids("fact offsets"), in.number(), in.links()};
  });

  define(module, "pair_evidence", [](Fields& in) {
    return PairEvidence{in.queries(), in.ids("offsets"), in.ids("usual answers"), in.links()};
  });

  define(module, "nearness_evidence",
         [](Fields& in) { return NearnessEvidence{nearness(in), in.links()}; });

  define(module, "nearness_inputs", [](Fields& in) {
    const Nearness near = nearness(in);
    const int64_t width = in.size(1);
    return NearnessInputs{near, width, in.array("ids", {in.count(), width}),
                          in.array<float>("out", {in.count(), width, NearnessInputs::kColumns})};
  });

  define(module, "sum_links", [](Fields& in) {
    const double* betas = in.array<double>("betas", {in.size()});
    const Sources sources = in.sources();
    int64_t* offsets = in.array("offsets", {in.count() + 1});
    const int64_t room = in.size();
    return SumLinks{sources, betas, offsets, in.array("ids", {room}),
                    in.array<float>("sums", {room})};
  });

  define(module, "fit_links", [](Fields& in) {
    const Queries queries = in.queries();
    const int64_t count = queries.count;
    return FitLinks{in.sources(),
                    queries,
                    in.role_counts(),
                    in.array<double>("floors", {count}),
                    in.array<double>("totals", {count}),
                    in.array("known offsets", {count + 1}),
                    in.ids("known"),
                    in.number<float>(),
                    in.number<float>()};
  });

  define(module, "describe_candidates", [](Fields& in) {
    using Op = DescribeCandidates;
    const Queries queries = in.queries();
    const Sources sources = in.sources();
    const RoleCounts roles = in.role_counts();
    const int64_t *degrees = in.ids("degrees"), rows = in.size();
    const int32_t* together = in.array<int32_t>("together", {rows});
    const int64_t width = in.size(1), columns = Op::kBySource * sources.count + Op::kOthers;
    return Op{sources,
              queries,
              roles,
              degrees,
              together,
              static_cast<uint64_t>(rows - 1),
              width,
              in.array("ids", {queries.count, width}),
              in.array<float>("out", {queries.count, width, columns})};
  });
}

}  // namespace rhkh
