#include "ops/overlap_evidence.h"

#include "bindings/call.h"

namespace rhkh {

void bind_overlap_evidence(py::module_& module) {
  module.def("overlap_evidence", [](Call& call, Tensor fact_offsets, Tensor entities, Tensor slots,
                                    Tensor member_offsets, Tensor members, Tensor given,
                                    Tensor queries, int64_t limit, Tensor offsets,
                                    Tensor candidates, Tensor patterns, Tensor links) {
    const auto list = [&](const char* name, const Tensor& tensor) {
      return call.dense<int64_t>(name, tensor, {tensor.size(0)});
    };
    const int64_t count = queries.size(0), room = candidates.size(1), total = count * room;
    call.require(limit >= 0 && limit < room, "limit must be from 0 to below the room");
    call.require(total <= INT32_MAX, "there are too many queries for one call");
    static_assert(sizeof(OpenFact) == 5 * sizeof(int64_t) &&
                  sizeof(Pattern) == 4 * sizeof(int64_t));
    int32_t* link_rows = call.dense<int32_t>("links", links, {3, total});
    call.run(OverlapEvidence{
        {list("fact offsets", fact_offsets), list("entities", entities),
         call.dense<int64_t>("slots", slots, {entities.size(0)}),
         list("member offsets", member_offsets), list("members", members)},
        count,
        limit,
        room,
        list("given", given),
        reinterpret_cast<OpenFact*>(call.dense<int64_t>("queries", queries, {count, 5})),
        call.dense<int64_t>("offsets", offsets, {3, count + 1}),
        call.dense<int64_t>("candidates", candidates, {count, room}),
        reinterpret_cast<Pattern*>(call.dense<int64_t>("patterns", patterns, {total, 4})),
        link_rows,
        link_rows + total,
        link_rows + 2 * total});
  });
}

}  // namespace rhkh
