#include "ops/pair_evidence.h"

#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const PairEvidence& op, const Launch& launch) {
  const Queries& queries = op.queries;
  LinkWriter writer(op.links);
  parallel_ranges(queries.count, 32, launch.threads, [&](int64_t first, int64_t end, int) {
    for (int64_t number = first; number < end; ++number) {
      const Query& query = queries.list[number];
      const int64_t given = query.end - query.begin - 1, start = op.offsets[query.slot];
      const int64_t answers =
          lesser(op.offsets[query.slot + 1] - start, op.links.room / greater(given, 1));
      Link* out = writer.claim(number, given * answers);
      for (int64_t at = query.begin; at < query.end; ++at) {
        if (at == query.open) continue;
        const uint32_t pair = pair_hash(queries.slots[at], queries.entities[at]) >> 32;
        const uint32_t slot = pair_hash(queries.slots[at], -1) >> 32;
        for (int64_t i = start; i < start + answers; ++i) {
          const uint32_t answer = pair_hash(query.slot, op.usual[i]);
          *out++ = {static_cast<int32_t>(op.usual[i]), {pair + answer, slot + answer}, {1, 0}};
        }
      }
    }
  });
}

}  // namespace rhkh::RHKH_ISA
