#include "ops/nearness_evidence.h"

#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int64_t kScales = ValueIndex::kScales, kKinds = Nearness::kKinds;
using Decays = float __attribute__((vector_size(kScales * sizeof(float))));

// Gives the first place in [begin, end) whose item is at least `wanted`.
int64_t lower_bound(const int64_t* items, int64_t begin, int64_t end, int64_t wanted) {
  for (int64_t size = end - begin; size > 0; size /= 2) {
    begin += items[begin + size / 2] < wanted ? size - size / 2 : 0;
  }
  return begin;
}

int64_t sign(int64_t x) { return (x > 0) - (x < 0); }

// Counts the training values from one point to another on the same axis, with a sign.
int64_t distance(int64_t from, int64_t to) { return (to - from + sign(to - from)) / 2; }

Decays decays(const ValueIndex& values, int64_t axis, int64_t away) {
  Decays scaled;
  __builtin_memcpy(&scaled, values.rates + axis * kScales, sizeof scaled);
  scaled *= static_cast<float>(away);
  return 1 / (1 + scaled * scaled);
}

struct Sighting {
  int64_t candidate, distance, axis, kind;
  int64_t given_slot;           // in the query; -1 for a related fact
  int64_t list_slot, own_slot;  // in the fact: that of the list's entity or -1, and the candidate's
};

// The points of a query's first given values, and their positions.
struct Given {
  int64_t size = 0, places[ValueIndex::kMaxValues], points[ValueIndex::kMaxValues];
};

// Finds the facts near a query, or related to it.
class Finder {
 public:
  Finder(const Nearness& op, const Launch& launch)
      : index_(op.index),
        values_(op.values),
        queries_(op.queries),
        limit_(op.limit),
        most_read_(Nearness::kRead * op.limit),
        read_(launch.scratch<Related>(most_read_)),
        facts_(launch, most_read_),
        entities_(launch, most_read_),
        queue_(launch, most_read_) {}

  // Gives -1 unless the slot is ordered and the entity has a value.
  int64_t point_of(int64_t slot, int64_t entity) const {
    const int64_t axis = values_.slots[slot].axis;
    if (axis < 0 || values_.ranks[entity] < 0) return -1;
    const int64_t value = axis << 32 | values_.ranks[entity];
    const int64_t below = lower_bound(values_.values, 0, values_.num_values, value);
    const bool is_seen = below < values_.num_values && values_.values[below] == value;
    return (axis << 32) + 2 * below + is_seen;
  }

  Given given_values(const Query& query) const {
    Given given;
    for (int64_t at = query.begin; at < query.end && given.size < ValueIndex::kMaxValues; ++at) {
      if (at == query.open) continue;
      given.places[given.size] = at;
      given.points[given.size] = point_of(queries_.slots[at], queries_.entities[at]);
      given.size += given.points[given.size] >= 0;
    }
    return given;
  }

  // Calls body(entry, distance) for up to `side` facts of a list on each side of `point`.
  template <class Body>
  void each_near(const Query& query, int64_t list, int64_t point, int64_t side,
                 const Body& body) const {
    if (side == 0) return;
    const int64_t begin = values_.offsets[list], end = values_.offsets[list + 1];
    const int64_t first = lower_bound(values_.points, begin, end, point);
    const int64_t middle = (first + lower_bound(values_.points, first, end, point + 1)) / 2;
    for (int64_t i = greater(middle - side, begin); i < lesser(middle + side, end); ++i) {
      if (values_.points[i] >> 32 != point >> 32 || values_.entries[i].fact == query.hidden)
        continue;
      body(values_.entries[i], distance(point, values_.points[i]));
    }
  }

  // Calls body(sighting) for the facts near the given values.
  template <class Body>
  void each_sighting(const Query& query, const Given& given, bool with_open_slot,
                     const Body& body) const {
    const int64_t others = query.end - query.begin - 2;
    for (int64_t v = 0; v < given.size; ++v) {
      for (int64_t at = query.begin; at < query.end; ++at) {
        const bool is_open = at == query.open;
        if (at == given.places[v] || (is_open && !with_open_slot)) continue;
        const int64_t list = is_open ? values_.num_entities + query.slot : queries_.entities[at];
        const int64_t side = limit_ / (4 * given.size * (is_open ? 1 : others));
        each_near(query, list, given.points[v], side, [&](ValueIndex::Entry entry, int64_t away) {
          read_fact(query, at, entry,
                    {0, away, given.points[v] >> 32, 0, queries_.slots[at], entry.slot, 0}, body);
        });
      }
    }
  }

  // Calls body(point, kind, slot) for the value of each related fact.
  template <class Body>
  void each_related(const Query& query, const Body& body) {
    const int64_t axis = values_.slots[query.slot].axis, given = query.end - query.begin - 1;
    const int64_t count = most_read_ / greater(given, 1);
    if (axis < 0 || count == 0) return;
    entities_.restart(given);
    for (int64_t at = query.begin; at < query.end; ++at) {
      if (at != query.open) entities_.add(queries_.entities[at], [](int32_t) {});
    }
    facts_.restart(most_read_);
    for (int64_t at = query.begin; at < query.end; ++at) {
      if (at == query.open) continue;
      const int64_t* facts = index_.members + index_.member_offsets[queries_.entities[at]];
      for (int64_t i = 0, size = lesser(index_.degree(queries_.entities[at]), count); i < size;
           ++i) {
        if (facts[i] == query.hidden) continue;
        facts_.add(facts[i], [&](int32_t fresh) { read_[fresh] = related(facts[i], axis); });
      }
    }
    const auto is_alike = [&](int32_t i) { return index_.slots[read_[i].place] == query.slot; };
    queue_.restart(facts_.size(), [&](int32_t i) {
      return read_[i].place < 0 ? 0.0 : 2.0 * read_[i].shared + is_alike(i);
    });
    for (int64_t taken = 0; taken < Nearness::kRelated && !queue_.empty(); ++taken) {
      const int32_t i = queue_.take();
      const int64_t slot = index_.slots[read_[i].place];
      const int64_t kind = 2 * (2 * read_[i].shared <= given) + !is_alike(i);
      body(point_of(slot, index_.entities[read_[i].place]), kind, slot);
    }
  }

 private:
  struct Related {
    int64_t place;   // of the fact's first value on the axis, or -1
    int64_t shared;  // how many of its positions hold a given entity
  };

  // Completes `seen` for each candidate in a fact from the list of the query's position `at`.
  template <class Body>
  void read_fact(const Query& query, int64_t at, ValueIndex::Entry entry, Sighting seen,
                 const Body& body) const {
    const ValueIndex::Slot& open = values_.slots[query.slot];
    const bool is_open = at == query.open, is_alike = entry.slot == seen.given_slot;
    int64_t found = 0;
    for (int64_t i = index_.offsets[entry.fact]; i < index_.offsets[entry.fact + 1]; ++i) {
      seen.candidate = index_.entities[i];
      seen.own_slot = index_.slots[i];
      const ValueIndex::Slot& own = values_.slots[seen.own_slot];
      if (is_alike ? seen.own_slot != query.slot : own.axis != open.axis) continue;
      if (!is_open && seen.candidate == queries_.entities[at]) continue;
      seen.kind = is_open                         ? kKinds
                  : is_alike                      ? 0
                  : own.relation == open.relation ? 1
                  : own.column == open.column     ? 2
                                                  : 3;
      body(seen);
      if (++found == Nearness::kMaxCandidates) return;
    }
  }

  Related related(int64_t fact, int64_t axis) const {
    Related out{-1, 0};
    for (int64_t i = index_.offsets[fact + 1] - 1; i >= index_.offsets[fact]; --i) {
      const int64_t entity = index_.entities[i];
      out.shared += entities_.has(entity);
      if (values_.slots[index_.slots[i]].axis == axis && values_.ranks[entity] >= 0) out.place = i;
    }
    return out;
  }

  const FactIndex& index_;
  const ValueIndex& values_;
  const Queries& queries_;
  const int64_t limit_, most_read_;
  Related* read_;
  Numbering facts_, entities_;  // those that were read, and the query's given ones
  Queue queue_;
};

class alignas(64) LinkWalker {
 public:
  LinkWalker(const NearnessEvidence& op, LinkWriter& writer, const Launch& launch)
      : op_(op),
        values_(op.near.values),
        writer_(writer),
        finder_(op.near, launch),
        links_(launch.scratch<Link>(op.links.room)),
        numbering_(launch, op.links.room) {}

  void walk(int64_t number) {
    const Query& query = op_.near.queries.list[number];
    numbering_.restart(op_.links.room);
    finder_.each_sighting(query, finder_.given_values(query), true,
                          [&](const Sighting& seen) { add(query, seen); });
    finder_.each_related(query, [&](int64_t point, int64_t kind, int64_t slot) {
      const int64_t axis = point >> 32, middle = (point & 0xFFFFFFFF) / 2;
      const int64_t end = lesser(middle + Nearness::kSpread + 1, values_.num_values);
      for (int64_t i = greater(middle - Nearness::kSpread, 0); i < end; ++i) {
        if (values_.values[i] >> 32 != axis) continue;
        add(query, {values_.value_entities[i], middle - i, axis, kind, -1, -1, slot});
      }
    });
    Link* out = writer_.claim(number, numbering_.size());
    for (int32_t i = 0; i < numbering_.size(); ++i) {
      out[i] = links_[i];
      for (float& feature : out[i].features) feature = __builtin_logf(1 + feature);
    }
  }

 private:
  void add(const Query& query, const Sighting& seen) {
    const Decays decay = decays(values_, seen.axis, seen.distance);
    const auto put = [&](uint64_t exact, uint64_t coarse, int scale) {
      exact = splitmix64(exact);
      const int32_t i = numbering_.add(exact + seen.candidate, [&](int32_t fresh) {
        const uint32_t keys[] = {static_cast<uint32_t>(exact),
                                 static_cast<uint32_t>(splitmix64(coarse))};
        links_[fresh] = {static_cast<int32_t>(seen.candidate), {keys[0], keys[1]}, {0, 0}};
      });
      links_[i].features[0] += decay[scale];
      links_[i].features[1] += decay[kScales - 1];
    };
    const int64_t column = seen.given_slot < 0 ? -1 : values_.slots[seen.given_slot].column;
    const uint64_t axis = pair_hash(-1, seen.axis), kind = axis + 4 * seen.kind;
    const uint64_t slots = pair_hash(query.slot, seen.given_slot) + kind;
    const uint64_t columns = pair_hash(values_.slots[query.slot].column, column) + kind;
    const uint64_t in_fact = 3 * pair_hash(seen.list_slot, seen.own_slot);
    put(slots + in_fact + sign(seen.distance), columns + sign(seen.distance), 1);
    put(slots, columns + 2, 2);
    if (seen.kind < kKinds) put(axis + query.slot, axis, 1);
  }

  const NearnessEvidence& op_;
  const ValueIndex& values_;
  LinkWriter& writer_;
  Finder finder_;
  Link* links_;
  Numbering numbering_;
};

class alignas(64) InputWalker {
  using Op = NearnessInputs;

 public:
  InputWalker(const Op& op, const Launch& launch)
      : op_(op),
        finder_(op.near, launch),
        rows_(launch.scratch<float*>(op.width)),
        points_(launch.scratch<int64_t>(op.width)),
        candidates_(launch, kSparse * op.width) {}

  void walk(int64_t number) {
    const Query& query = op_.near.queries.list[number];
    const int64_t* ids = op_.ids + number * op_.width;
    float* out = op_.out + number * op_.width * Op::kColumns;
    fill(out, op_.width * Op::kColumns, 0);
    if (op_.near.values.slots[query.slot].axis >= 0) return describe_values(query, ids, out);
    describe_entities(query, ids, out);
  }

 private:
  static constexpr int64_t kSparse = 8;  // so that a miss, which is usual, is a predicted branch

  void describe_entities(const Query& query, const int64_t* ids, float* out) {
    const Given given = finder_.given_values(query);
    candidates_.restart(kSparse * op_.width);
    for (int64_t i = 0; i < op_.width; ++i) {
      if (ids[i] < 0) continue;
      float* row = out + i * Op::kColumns;
      candidates_.add(ids[i], [&](int32_t fresh) { rows_[fresh] = row; });
      for (int64_t v = 0; v < given.size; ++v) {
        add_activity(query, ids[i], query.slot, given.points[v], given.size, row);
      }
    }
    finder_.each_sighting(query, given, false, [&](const Sighting& seen) {
      const int32_t i = candidates_.find(seen.candidate);
      if (i >= 0) add(rows_[i], seen.kind, decays(op_.near.values, seen.axis, seen.distance));
    });
  }

  void describe_values(const Query& query, const int64_t* ids, float* out) {
    const Queries& queries = op_.near.queries;
    for (int64_t i = 0; i < op_.width; ++i) {
      points_[i] = ids[i] < 0 ? -1 : finder_.point_of(query.slot, ids[i]);
      for (int64_t at = query.begin; at < query.end && points_[i] >= 0; ++at) {
        if (at == query.open) continue;
        add_activity(query, queries.entities[at], queries.slots[at], points_[i],
                     query.end - query.begin - 1, out + i * Op::kColumns);
      }
    }
    finder_.each_related(query, [&](int64_t point, int64_t kind, int64_t) {
      for (int64_t i = 0; i < op_.width; ++i) {
        if (points_[i] < 0) continue;
        add(out + i * Op::kColumns, kind,
            decays(op_.near.values, point >> 32, distance(points_[i], point)));
      }
    });
  }

  // `sharers` is how many such calls describe one candidate.
  void add_activity(const Query& query, int64_t entity, int64_t slot, int64_t point,
                    int64_t sharers, float* row) const {
    Decays anywhere{}, in_slot{};
    const auto count = [&](ValueIndex::Entry entry, int64_t away) {
      const Decays decay = decays(op_.near.values, point >> 32, away);
      anywhere += decay;
      in_slot += decay * static_cast<float>(entry.slot == slot);
    };
    finder_.each_near(query, entity, point, Op::kActivity / (2 * sharers), count);
    add(row, kKinds, anywhere);
    add(row, kKinds + 1, in_slot);
  }

  static void add(float* row, int64_t sum, Decays decay) {
    for (int64_t s = 0; s < kScales; ++s) row[sum * kScales + s] += decay[s];
  }

  const Op& op_;
  Finder finder_;
  float** rows_;     // each candidate's row of the output
  int64_t* points_;  // each candidate's point in the open slot, or -1
  Numbering candidates_;
};

}  // namespace

void run(Tag, const NearnessEvidence& op, const Launch& launch) {
  LinkWriter writer(op.links);
  walk_queries<LinkWalker>(op.near.queries.count, launch, op, writer);
}

void run(Tag, const NearnessInputs& op, const Launch& launch) {
  walk_queries<InputWalker>(op.near.queries.count, launch, op);
}

}  // namespace rhkh::RHKH_ISA
