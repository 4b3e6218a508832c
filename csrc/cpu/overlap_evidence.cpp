#include "ops/overlap_evidence.h"

#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {
namespace {

class alignas(64) Walker {
 public:
  Walker(const OverlapEvidence& op, LinkWriter& writer, const Launch& launch)
      : op_(op),
        writer_(writer),
        given_(launch.scratch<Given>(op.links.room)),
        facts_(launch.scratch<int64_t>(op.links.room)),
        numbers_(launch.scratch<int32_t>(op.links.room)),
        met_(launch.scratch<Link>(op.links.room)),
        seen_(launch, op.links.room),
        candidates_(launch, op.links.room),
        links_(launch, op.links.room) {}

  void walk(int64_t number) {
    const Query& query = op_.queries.list[number];
    const int64_t items = gather_given(query) + choose_facts(query);
    candidates_.restart(items);
    links_.restart(items);

    const uint64_t asker = static_cast<uint64_t>(query.slot) << 32;
    for (int32_t i = 0; i < given_count_; ++i) {  // so candidate i is given_[i]
      candidate(given_[i].entity);
      link(given_[i].entity, given_[i].places + asker, kind_of(query.slot, -1, 0, false));
    }
    for (int64_t i = 0; i < fact_count_; ++i) read(facts_[i], query, asker);

    Link* out = writer_.claim(number, links_.size());
    for (int32_t i = 0; i < links_.size(); ++i) {
      const float count = met_[i].features[1];
      out[i] = met_[i];
      out[i].features[1] = count == 1 ? 0 : __builtin_log(count);
    }
  }

 private:
  struct Given {
    int64_t entity, degree;
    uint64_t places;  // a hash of the roles that it has in the query
  };

  // Lists the query's distinct entities, rarest first. Ties keep the query's order.
  int64_t gather_given(const Query& query) {
    seen_.restart(query.end - query.begin);
    for (int64_t at = query.begin; at < query.end; ++at) {
      if (at == query.open) continue;
      const int64_t entity = op_.queries.entities[at];
      const int32_t i = seen_.add(
          entity, [&](int32_t fresh) { given_[fresh] = {entity, op_.index.degree(entity), 0}; });
      given_[i].places += splitmix64(op_.queries.roles[at] + 1);
    }
    given_count_ = seen_.size();
    for (int32_t next = 1; next < given_count_; ++next) {
      const Given moved = given_[next];
      int32_t i = next;
      for (; i > 0 && given_[i - 1].degree > moved.degree; --i) given_[i] = given_[i - 1];
      given_[i] = moved;
    }
    return given_count_;
  }

  // Chooses the facts to read, and gives their total number of positions.
  int64_t choose_facts(const Query& query) {
    const FactIndex& index = op_.index;
    int64_t listed = 0, spent = 0, positions = 0;
    for (int32_t i = 0; i < given_count_; ++i) listed += given_[i].degree;
    seen_.restart(lesser(listed, op_.limit));
    fact_count_ = 0;
    for (int32_t i = 0; i < given_count_; ++i) {
      const int64_t* members = index.members + index.member_offsets[given_[i].entity];
      for (int64_t m = 0; m < given_[i].degree; ++m) {
        __builtin_prefetch(index.offsets + members[lesser(m + kAhead, given_[i].degree - 1)]);
        const int64_t fact = members[m], arity = index.offsets[fact + 1] - index.offsets[fact];
        if (fact == query.hidden) continue;
        if ((spent += arity) > op_.limit) return positions;
        seen_.add(fact, [&](int32_t) {
          __builtin_prefetch(index.entities + index.offsets[fact]);
          __builtin_prefetch(index.slots + index.offsets[fact]);
          facts_[fact_count_++] = fact;
          positions += arity;
        });
      }
    }
    return positions;
  }

  void read(int64_t fact, const Query& query, uint64_t asker) {
    const FactIndex& index = op_.index;
    const int64_t begin = index.offsets[fact], end = index.offsets[fact + 1];
    uint64_t placement = asker;
    int64_t shared = 0;
    for (int64_t at = begin; at < end; ++at) {
      const int32_t number = numbers_[at - begin] = candidate(index.entities[at]);
      if (number >= given_count_) continue;
      placement += given_[number].places * splitmix64(~index.slots[at]);
      ++shared;
    }
    const int64_t length = end - begin;
    const bool may_answer = length == query.end - query.begin && shared >= length - 1;
    const int64_t answer = may_answer ? answer_in(begin, end, query) : -1;
    for (int64_t at = begin; at < end; ++at) {
      const int32_t number = numbers_[at - begin];
      const int64_t slot = index.slots[at];
      if (answer >= 0 ? at == answer : number >= given_count_) {
        // A fact that has other roles than the query must not share a known answer's pattern.
        const uint64_t resized = slot == query.slot && length != query.end - query.begin;
        const uint64_t key = placement + slot + (resized << 31);
        link(index.entities[at], key, kind_of(query.slot, slot, shared, answer >= 0));
      }
    }
  }

  // If this fact is the query with an answer filled in, gives the answer's position, or else -1.
  int64_t answer_in(int64_t begin, int64_t end, const Query& query) const {
    const FactIndex& index = op_.index;
    uint64_t missing = key_term(query.slot, -1) - query.key;
    for (int64_t at = begin; at < end; ++at)
      missing += key_term(index.slots[at], index.entities[at]);
    for (int64_t at = begin; at < end; ++at) {
      if (key_term(query.slot, index.entities[at]) == missing && index.slots[at] == query.slot)
        return at;
    }
    return -1;
  }

  // Gives the coarser pattern. A candidate that is in the query itself has the slot -1.
  uint64_t kind_of(int64_t asking, int64_t slot, int64_t shared, bool known) const {
    const bool same_relation = slot >= 0 && op_.slot_relations[slot] == op_.slot_relations[asking];
    const int64_t arity = slot >= 0 ? op_.slot_arities[slot] : 1;
    return (op_.slot_arities[asking] << 48) + (arity << 32) + (shared << 8) + same_relation +
           (slot == asking) + known;
  }

  int32_t candidate(int64_t entity) {
    return candidates_.add(entity, [](int32_t) {});
  }

  // Until the end of the walk, a link's second feature is its count.
  void link(int64_t entity, uint64_t pattern, uint64_t kind) {
    const uint64_t key = splitmix64(pattern);
    const int32_t number = links_.add(key + entity, [&](int32_t fresh) {
      met_[fresh] = {static_cast<int32_t>(entity),
                     {static_cast<uint32_t>(key), static_cast<uint32_t>(splitmix64(~kind))},
                     {1, 0}};
    });
    ++met_[number].features[1];
  }

  const OverlapEvidence& op_;
  LinkWriter& writer_;
  Given* given_;
  int64_t* facts_;
  int32_t* numbers_;  // the candidates of the fact being read
  Link* met_;
  Numbering seen_, candidates_, links_;
  int32_t given_count_ = 0;
  int64_t fact_count_ = 0;
};

}  // namespace

void run(Tag, const OverlapEvidence& op, const Launch& launch) {
  LinkWriter writer(op.links);
  walk_queries<Walker>(op.queries.count, launch, op, writer);
}

}  // namespace rhkh::RHKH_ISA
