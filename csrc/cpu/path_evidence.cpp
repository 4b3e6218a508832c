#include "ops/path_evidence.h"

#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {
namespace {

class alignas(64) Walker {
 public:
  Walker(const PathEvidence& op, LinkWriter& writer, const Launch& launch)
      : op_(op),
        writer_(writer),
        from_(launch.scratch<End>(op.limit + op.longest)),
        to_(launch.scratch<End>(op.limit + op.longest)),
        crossings_(launch.scratch<Crossing>(op.limit)),
        exits_(launch.scratch<int64_t>(op.limit)),
        found_(launch.scratch<Link>(op.links.room)),
        numbers_(launch.scratch<int32_t>(op.links.room)),
        totals_(launch.scratch<float>(2 * op.links.room)),
        queue_(launch, op.limit + op.longest),
        given_(launch, kSparse * op.longest),
        reached_(launch, 2 * op.limit),
        candidates_(launch, op.links.room) {}

  void walk(int64_t number) {
    const Query& query = op_.queries.list[number];
    int32_t count = start(query);
    int64_t size = 0;
    for (int64_t hop = 1; hop <= op_.hops; ++hop) {
      End* ends = to_;
      to_ = from_;
      from_ = ends;
      const int32_t crossings = choose_facts(query, count, hop == 1);
      reached_.restart(2 * op_.limit);
      for (int32_t i = 0; i < crossings; ++i) cross(crossings_[i]);
      count = reached_.size();
      for (int32_t i = 0; hop > 1 && i < count; ++i) {
        const End& end = to_[i];
        const uint32_t kind = splitmix64(splitmix64((query.slot << 8) + hop) + end.step);
        found_[size++] = {static_cast<int32_t>(end.entity),
                          {static_cast<uint32_t>(end.key), kind},
                          {static_cast<float>(end.strength), 0}};
      }
    }
    op_.pooled ? pool(size) : take_roots(size);
    __builtin_memcpy(writer_.claim(number, size), found_, size * sizeof(Link));
  }

 private:
  static constexpr int64_t kSparse = 16;  // in a sparse table, the usual miss is easy to predict

  // Merges the paths that share a key and an end entity. `fact` is the first path's last fact.
  struct End {
    int64_t entity, fact;
    uint64_t key, step;  // `step` holds the slots by which the last fact was entered and left
    double strength;
  };

  struct Crossing {
    const End* from;
    int64_t fact, begin, end;
    double strength;
  };

  // These two turn the strengths, which the links hold as their first feature, into the features.
  void pool(int64_t size) {
    candidates_.restart(size);
    for (int64_t i = 0; i < size; ++i) {
      numbers_[i] =
          candidates_.add(found_[i].candidate, [&](int32_t fresh) { totals_[fresh] = 0; });
      totals_[numbers_[i]] += found_[i].features[0];
    }
    const int32_t count = candidates_.size();
    float *logs = totals_, *roots = totals_ + count;
    for (int32_t c = 0; c < count; c += kLanes) {
      const Vec total = load(totals_ + c, count - c) + 1e-30f, x = 1000 * total;
      // The series keeps the digits that 1 + x would lose.
      const Vec per_strength = x < 0.01f ? 1000 * (1 - x / 2 + x * x / 3) : log(1 + x) / total;
      store(logs + c, per_strength / 3, count - c);
      store(roots + c, 1 / Math<Vec>::sqrt(total), count - c);
    }
    for (int64_t i = 0; i < size; ++i) {
      float* features = found_[i].features;
      features[1] = features[0] * roots[numbers_[i]];
      features[0] *= logs[numbers_[i]];
    }
  }

  void take_roots(int64_t size) {
    for (int64_t i = 0; i < size; ++i) {
      float* features = found_[i].features;
      features[0] = __builtin_sqrtf(features[0]);
      features[1] = __builtin_sqrtf(features[0]);
    }
  }

  int32_t start(const Query& query) {
    int32_t count = 0;
    given_.restart(kSparse * (query.end - query.begin));
    for (int64_t at = query.begin; at < query.end; ++at) {
      if (at == query.open) continue;
      given_.add(op_.queries.entities[at], [](int32_t) {});
      to_[count++] = {op_.queries.entities[at], -1,
                      splitmix64(~((query.slot << 32) + op_.queries.roles[at])), 0, 1};
    }
    return count;
  }

  // All of a hop's facts are chosen before any is read, so that prefetching has time to work.
  int32_t choose_facts(const Query& query, int32_t count, bool is_first) {
    const FactIndex& index = op_.index;
    queue_.restart(count, [&](int32_t i) {
      __builtin_prefetch(index.members + index.member_offsets[from_[i].entity]);
      const int64_t degree = index.degree(from_[i].entity);
      const bool leads_on = degree > !is_first;  // it has a fact other than the one it came by
      return leads_on * from_[i].strength / greater(degree, 1);
    });
    int32_t chosen = 0;
    for (int64_t spent = 0; !queue_.empty();) {
      const End& from = from_[queue_.take()];
      const int64_t degree = index.degree(from.entity);
      const double strength = is_first ? 1 : from.strength / __builtin_sqrt(degree);
      const int64_t* members = index.members + index.member_offsets[from.entity];
      for (int64_t m = 0; m < degree; ++m) {
        __builtin_prefetch(index.offsets + members[lesser(m + kAhead, degree - 1)]);
        const int64_t fact = members[m], begin = index.offsets[fact], end = index.offsets[fact + 1];
        if (fact == query.hidden || fact == from.fact) continue;
        if ((spent += end - begin) > op_.limit) return chosen;
        __builtin_prefetch(index.entities + begin);
        __builtin_prefetch(index.slots + begin);
        crossings_[chosen++] = {&from, fact, begin, end, strength};
      }
    }
    return chosen;
  }

  void cross(const Crossing& crossing) {
    const FactIndex& index = op_.index;
    const End from = *crossing.from;
    const int64_t fact = crossing.fact, begin = crossing.begin, end = crossing.end;
    int64_t entry = begin, exits = 0;  // this loop avoids unpredictable branches
    for (int64_t at = end - 1; at >= begin; --at) {
      const bool is_entry = index.entities[at] == from.entity;
      entry = is_entry ? at : entry;
      exits_[exits] = at;
      exits += !is_entry;
    }
    while (exits > 0) {
      const int64_t at = exits_[--exits], entity = index.entities[at];
      if (given_.has(entity)) continue;
      const uint64_t step = (index.slots[entry] << 32) + index.slots[at];
      const uint64_t key = splitmix64(from.key + step);
      const auto begin_end = [&](int32_t fresh) { to_[fresh] = {entity, fact, key, step, 0}; };
      to_[reached_.add(key + entity, begin_end)].strength += crossing.strength;
    }
  }

  const PathEvidence& op_;
  LinkWriter& writer_;
  End *from_, *to_;
  Crossing* crossings_;
  int64_t* exits_;
  Link* found_;
  int32_t* numbers_;  // the candidate of each link
  float* totals_;
  Queue queue_;
  Numbering given_, reached_, candidates_;
};

}  // namespace

void run(Tag, const PathEvidence& op, const Launch& launch) {
  LinkWriter writer(op.links);
  walk_queries<Walker>(op.queries.count, launch, op, writer);
}

}  // namespace rhkh::RHKH_ISA
