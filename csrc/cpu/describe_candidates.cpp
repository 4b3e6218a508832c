#include "cpu/sources.h"

namespace rhkh::RHKH_ISA {
namespace {

using Op = DescribeCandidates;

class alignas(64) Walker {
 public:
  Walker(const Op& op, const Launch& launch)
      : op_(op),
        columns_(Op::kBySource * op.sources.count + Op::kOthers),
        rows_(launch.scratch<float*>(op.width)),
        candidates_(launch, kSparse * op.width) {}

  void walk(int64_t number) {
    const Query& query = op_.queries.list[number];
    const int64_t* ids = op_.ids + number * op_.width;
    float* out = op_.out + number * op_.width * columns_;
    fill(out, op_.width * columns_, 0);
    candidates_.restart(kSparse * op_.width);
    for (int64_t i = 0; i < op_.width; ++i) {
      if (ids[i] < 0) continue;
      __builtin_prefetch(op_.roles.offsets + ids[i]);
      candidates_.add(ids[i], [&](int32_t fresh) { rows_[fresh] = out + i * columns_; });
    }
    for (int64_t s = 0; s < op_.sources.count; ++s) add_links(op_.sources.list[s], number, s);
    for (int64_t i = 0; i < op_.width; ++i) {
      if (ids[i] >= 0) describe(query, ids[i], out + (i + 1) * columns_ - Op::kOthers);
    }
  }

 private:
  static constexpr int64_t kSparse = 8;  // in a sparse table, the usual miss is easy to predict

  void add_links(const Source& source, int64_t query, int64_t place) const {
    const Link* links = source.links.items + source.links.starts[query];
    for (int64_t i = 0; i < source.links.sizes[query]; ++i) {
      const int32_t number = candidates_.find(links[i].candidate);
      if (number < 0) continue;
      float* out = rows_[number] + Op::kBySource * place;
      const float term = source.term(links[i]);
      out[0] += term;
      out[1] = term > out[1] ? term : out[1];
      out[2] += 1;
      out[3] += links[i].features[1];
    }
  }

  void describe(const Query& query, int64_t entity, float* out) const {
    const RoleCounts& roles = op_.roles;
    int64_t in_query = 0, in_slot = 0;
    bool in_fact = false;
    for (int64_t at = query.begin; at < query.end; ++at) {
      if (op_.queries.entities[at] != entity) continue;
      in_fact = true;
      in_query += at != query.open;
      in_slot += op_.queries.slots[at] == query.slot;
    }
    const int64_t count = roles.count(entity, query.slot);
    const bool hides = query.hidden >= 0;
    out[0] = count - hides * in_slot;
    out[1] = op_.degrees[entity] - (hides && in_fact);
    out[2] = in_query;

    const int64_t first = roles.offsets[entity];
    const int64_t end = lesser(roles.offsets[entity + 1], first + Op::kMaxSlots);
    bool is_counted = false;  // whether `together` counts this entity under the query's slot
    for (int64_t i = first; i < end; ++i) is_counted |= roles.slots[i] == query.slot;
    for (int64_t i = first; i < end; ++i) {
      const int64_t slot = roles.slots[i];
      if (slot == query.slot) continue;
      const float both = greater(together(slot, query.slot) - is_counted, 0);
      const float affinity = both / greater(together(slot, slot), 1);
      out[3] = affinity > out[3] ? affinity : out[3];
      out[4] += affinity / (end - first - is_counted);
    }
  }

  int64_t together(int64_t slot, int64_t other) const {
    return op_.together[pair_hash(slot, other) & op_.together_mask];
  }

  const Op& op_;
  const int64_t columns_;
  float** rows_;  // each candidate's row of the output
  Numbering candidates_;
};

}  // namespace

void run(Tag, const DescribeCandidates& op, const Launch& launch) {
  walk_queries<Walker>(op.queries.count, launch, op);
}

}  // namespace rhkh::RHKH_ISA
