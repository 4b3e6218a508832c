// Bindings of the ops that gather evidence from the training facts.
#include "bindings/call.h"
#include "bindings/fact_index.h"
#include "ops/merge_lists.h"
#include "ops/overlap_evidence.h"
#include "ops/path_evidence.h"
#include "ops/peer_evidence.h"

namespace rhkh {
namespace {

Queries queries_of(Call& call, Tensor entities, Tensor roles, Tensor slots, Tensor list) {
  const int64_t count = list.size(0), pairs = entities.size(0);
  const Call::Shape shape{count, sizeof(Query) / sizeof(int64_t)};
  return {count, id_list(call, "given", entities), call.dense<int64_t>("roles", roles, {pairs}),
          call.dense<int64_t>("given slots", slots, {pairs}),
          reinterpret_cast<Query*>(call.dense<int64_t>("queries", list, shape))};
}

Links links_for(Call& call, int64_t count, Tensor offsets, Tensor candidates, Tensor keys,
                Tensor strengths) {
  const int64_t room = candidates.size(1);
  call.require(room <= INT32_MAX / 4, "the limit is too high");
  return {room, call.dense<int64_t>("offsets", offsets, {count + 1}),
          call.dense<int64_t>("candidates", candidates, {count, room}),
          call.dense<int64_t>("keys", keys, {count, room}),
          call.dense<double>("strengths", strengths, {count, room})};
}

}  // namespace

void bind_evidence(py::module_& module) {
  module.attr("max_peer_positions") = kMaxPeerPositions;

  module.def(
      "overlap_evidence",
      [](Call& call, Tensor fact_offsets, Tensor entities, Tensor slots, Tensor member_offsets,
         Tensor members, Tensor given, Tensor roles, Tensor given_slots, Tensor queries,
         int64_t limit, Tensor offsets, Tensor candidates, Tensor patterns, Tensor links) {
        const int64_t count = queries.size(0), room = candidates.size(1), total = count * room;
        call.require(limit >= 0 && limit < room, "limit must be from 0 to below the room");
        call.require(total <= INT32_MAX, "there are too many queries for one call");
        static_assert(sizeof(Pattern) == 4 * sizeof(int64_t));
        int32_t* link_rows = call.dense<int32_t>("links", links, {3, total});
        call.run(OverlapEvidence{
            fact_index(call, fact_offsets, entities, slots, member_offsets, members),
            queries_of(call, given, roles, given_slots, queries), limit, room,
            call.dense<int64_t>("offsets", offsets, {3, count + 1}),
            call.dense<int64_t>("candidates", candidates, {count, room}),
            reinterpret_cast<Pattern*>(call.dense<int64_t>("patterns", patterns, {total, 4})),
            link_rows, link_rows + total, link_rows + 2 * total});
      });

  module.def("path_evidence", [](Call& call, Tensor fact_offsets, Tensor entities, Tensor slots,
                                 Tensor member_offsets, Tensor members, Tensor given, Tensor roles,
                                 Tensor given_slots, Tensor queries, int64_t hops, int64_t limit,
                                 int64_t longest, Tensor offsets, Tensor candidates, Tensor keys,
                                 Tensor strengths) {
    const int64_t count = queries.size(0);
    const Links links = links_for(call, count, offsets, candidates, keys, strengths);
    call.require(hops >= 2 && limit >= 0 && links.room == (hops - 1) * limit,
                 "the room must be (hops - 1) * limit");
    call.run(PathEvidence{fact_index(call, fact_offsets, entities, slots, member_offsets, members),
                          queries_of(call, given, roles, given_slots, queries), hops, limit,
                          longest, links});
  });

  module.def("peer_evidence", [](Call& call, Tensor entities, Tensor asked, Tensor in_fact,
                                 Tensor answer_offsets, Tensor places, Tensor given, Tensor roles,
                                 Tensor given_slots, Tensor queries, int64_t width, Tensor offsets,
                                 Tensor candidates, Tensor keys, Tensor strengths) {
    const int64_t count = queries.size(0), positions = entities.size(0);
    const AnswerIndex index{positions,
                            id_list(call, "entities", entities),
                            call.dense<int64_t>("asked", asked, {positions}),
                            call.dense<int64_t>("positions", in_fact, {positions}),
                            id_list(call, "answer offsets", answer_offsets),
                            call.dense<int64_t>("places", places, {positions})};
    call.run(PeerEvidence{index, queries_of(call, given, roles, given_slots, queries), width,
                          links_for(call, count, offsets, candidates, keys, strengths)});
  });

  module.def("merge_lists", [](Call& call, Tensor offsets, Tensor ids, Tensor merged_offsets,
                               Tensor merged, Tensor places) {
    const int64_t sources = offsets.size(0), rows = offsets.size(1) - 1, total = ids.size(0);
    call.require(rows >= 0 && total <= INT32_MAX, "the lists have no offsets, or are too long");
    call.run(MergeLists{sources, rows, call.dense<int64_t>("offsets", offsets, {sources, rows + 1}),
                        id_list(call, "ids", ids),
                        call.dense<int64_t>("merged offsets", merged_offsets, {rows + 1}),
                        call.dense<int64_t>("merged", merged, {total}),
                        call.dense<int64_t>("places", places, {total})});
  });
}

}  // namespace rhkh
