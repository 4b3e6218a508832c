// Bindings of the ops that gather evidence from the training facts, and that weigh it.
#include "bindings/fact_index.h"
#include "ops/combiner_network.h"
#include "ops/nearness_evidence.h"
#include "ops/overlap_evidence.h"
#include "ops/pair_evidence.h"
#include "ops/part_counts.h"
#include "ops/path_evidence.h"
#include "ops/peer_evidence.h"
#include "ops/trait_inputs.h"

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
    const int64_t entities = number(), slots = number(), facts = number();
    for (const Query* query = out.list; query < out.list + count_; ++query) {
      const auto [begin, end, open, slot, hidden, key] = *query;
      require(0 <= begin && begin <= open && open < end && end <= pairs,
              "an open position lies outside its fact");
      require(0 <= slot && slot < slots, "a query's slot is out of range");
      require(-1 <= hidden && hidden < facts, "a hidden fact is out of range");
      for (int64_t at = begin; at < end; ++at) {
        const int64_t entity = out.entities[at];
        require(-(at == open) <= entity && entity < entities, "an entity is out of range");
      }
    }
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

  void require(bool condition, const char* problem) const { call_.require(condition, problem); }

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

Shortlists shortlists(Fields& in) {
  const int64_t count = in.size(), length = in.size(1);
  in.require(length > 0, "a shortlist must not be empty");
  Shortlists out{count, length, 0, 0, in.array<float>("scores", {count, length}), {}, {}, {}, {}};
  out.inputs = in.size(2);
  out.candidates = in.array<float>("candidates", {count, length, out.inputs});
  out.query_inputs = in.size(1);
  out.queries = in.array<float>("queries", {count, out.query_inputs});
  out.slots = in.array("slots", {count});
  out.penalties = in.array<float>("penalties", {count, length});
  return out;
}

Networks networks(Fields& in, const Shortlists& lists) {
  Networks out{in.size(), in.size(1), 0, {}, {}, {}};
  out.weights = in.array<float>("weights", {out.count, out.size});
  out.candidate_scale = in.array<float>("candidate scale", {2, lists.inputs});
  out.query_scale = in.array<float>("query scale", {2, lists.query_inputs});
  out.hidden = in.number();
  in.require(out.hidden >= 0 && out.hidden % 16 == 0, "hidden must be a multiple of 16");
  const int64_t spare = out.weights + out.size - NetworkParts(out.weights, lists, out.hidden).slots;
  bool fits = spare >= 0;
  for (int64_t i = 0; i < lists.count; ++i) {
    fits &= lists.slots[i] >= 0 && (lists.slots[i] + 1) * out.hidden <= spare;
  }
  in.require(fits, "the weights are too few for these inputs and slots");
  return out;
}

bool are_below(const int64_t* ids, int64_t count, int64_t limit) {
  return std::all_of(ids, ids + count, [&](int64_t id) { return 0 <= id && id < limit; });
}

Labels labels(Fields& in, const Shortlists& lists) {
  const int64_t count = in.size();
  const Labels out{count,
                   in.array("owners", {count}),
                   in.array<int8_t>("is_answer", {count, lists.length}),
                   in.array<int8_t>("is_rival", {count, lists.length}),
                   in.array<int8_t>("is_sibling", {count, lists.length}),
                   in.array<float>("log_rest", {count}),
                   in.array<float>("answer_scores", {count})};
  in.require(are_below(out.owners, count, lists.count), "an owner is out of range");
  return out;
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
  module.attr("trait_constants") =
      py::make_tuple(TraitInputs::kColumns, TraitInputs::kMaxGiven, TraitInputs::kNeighbours);
  module.attr("part_constants") = py::make_tuple(PartCounts::kColumns, PartCounts::kMaxGiven);

  define(module, "overlap_evidence", [](Fields& in) {
    return OverlapEvidence{in.fact_index(),        in.queries(), in.ids("slot relations"),
                           in.ids("slot arities"), in.number(),  in.links()};
  });

  define(module, "path_evidence", [](Fields& in) {
    return PathEvidence{in.fact_index(), in.queries(),      in.number(), in.number(),
                        in.number(),     in.number<bool>(), in.links()};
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

  define(module, "trait_inputs", [](Fields& in) {
    TraitIndex index{0, in.ids("entity groups"), in.ids("types"), in.ids("offsets"), {}, {}, {}};
    const int64_t edges = in.size();
    index.ends = reinterpret_cast<TraitIndex::End*>(in.array<int32_t>("ends", {edges, 2}));
    index.offsets = in.ids("trait offsets");
    index.traits = reinterpret_cast<TraitIndex::Trait*>(in.array<int32_t>("traits", {edges, 4}));
    index.num_slots = in.number();
    TraitInputs op{index, in.queries(), in.number(), in.number(), in.size(1), {}, {}};
    op.ids = in.array("ids", {in.count(), op.width});
    op.out = in.array<float>("out", {in.count(), op.width, TraitInputs::kColumns});
    return op;
  });

  define(module, "part_counts", [](Fields& in) {
    const int64_t bits = 63 - __builtin_clzll(greater(in.size() - 1, 1));
    PartIndex index{bits, in.array("starts", {(int64_t{1} << bits) + 1}), {}};
    index.parts = reinterpret_cast<PartIndex::Part*>(in.array("parts", {in.size(), 2}));
    PartCounts op{index, in.queries(), in.size(1), {}, {}};
    op.ids = in.array("ids", {in.count(), op.width});
    op.out = in.array<float>("out", {in.count(), op.width, PartCounts::kColumns});
    return op;
  });

  define(module, "network_corrections", [](Fields& in) {
    const Shortlists lists = shortlists(in);
    const Networks all = networks(in, lists);
    return NetworkCorrections{lists, all,
                              in.array<float>("out", {all.count, lists.count, lists.length})};
  });

  define(module, "network_losses", [](Fields& in) {
    const Shortlists lists = shortlists(in);
    NetworkLosses op{lists,
                     networks(in, lists),
                     labels(in, lists),
                     in.size(),
                     in.ids("rows"),
                     in.number<double>(),
                     in.number<double>(),
                     in.number<double>(),
                     {},
                     {}};
    op.losses = in.array<float>("losses", {op.count});
    op.gradient = in.array<float>("gradient", {op.networks.size});
    in.require(are_below(op.rows, op.count, op.labels.count), "a row is out of range");
    return op;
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
