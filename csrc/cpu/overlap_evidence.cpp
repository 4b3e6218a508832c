#include "ops/overlap_evidence.h"

#include <new>

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

// Numbers distinct keys from 0, in order of arrival: a hash table that is at most half full.
class Numbering {
 public:
  struct Cell {
    uint64_t key;
    int32_t number, round;  // a cell of an earlier round is empty, so nothing is ever wiped
  };

  static int bits_for(int64_t keys) { return 64 - __builtin_clzll(2 * keys + 1); }

  Numbering(const Launch& launch, int64_t most_keys) {
    const int64_t cells = int64_t{1} << bits_for(most_keys);
    cells_ = launch.scratch<Cell>(cells);
    for (int64_t i = 0; i < cells; ++i) cells_[i].round = 0;
  }

  // Few keys use only the start of the table, which stays in cache.
  void restart(int64_t most_keys) {
    bits_ = bits_for(most_keys);
    size_ = 0;
    ++round_;
  }

  int32_t size() const { return size_; }

  // Calls on_new(number) if the key is new.
  template <class OnNew>
  int32_t add(uint64_t key, const OnNew& on_new) {
    Cell& cell = cell_of(key);
    if (cell.round != round_) {
      cell = {key, size_++, round_};
      on_new(cell.number);
    }
    return cell.number;
  }

 private:
  Cell& cell_of(uint64_t key) const {
    uint64_t at = key * 0x9E3779B97F4A7C15 >> (64 - bits_);
    while (cells_[at].round == round_ && cells_[at].key != key) {
      at = (at + 1) & ((uint64_t{1} << bits_) - 1);
    }
    return cells_[at];
  }

  Cell* cells_;
  int bits_ = 1;
  int32_t size_ = 0, round_ = 0;
};

// One thread's state. It writes a query's lists at the start of the query's room.
class alignas(64) Walker {
 public:
  Walker(const OverlapEvidence& op, const Launch& launch)
      : op_(op),
        given_(launch.scratch<Given>(op.room)),
        facts_(launch.scratch<int64_t>(op.room)),
        numbers_(launch.scratch<int32_t>(op.room)),
        seen_(launch, op.room),
        candidates_(launch, op.room),
        patterns_(launch, op.room),
        links_(launch, op.room) {}

  void walk(int64_t number) {
    const OpenFact& query = op_.queries[number];
    start_ = number * op_.room;
    const int64_t items = gather_given(query) + choose_facts(query);
    candidates_.restart(items);
    patterns_.restart(items);
    links_.restart(items);

    const uint64_t asker = static_cast<uint64_t>(query.slot) << 32;
    for (int32_t i = 0; i < given_count_; ++i) {  // so candidate i is given_[i]
      link(candidate(given_[i].entity), {static_cast<int64_t>(given_[i].places + asker), -1, 0, 0});
    }
    for (int64_t i = 0; i < fact_count_; ++i) read(facts_[i], query, asker);

    int64_t* sizes = op_.offsets + number + 1;
    sizes[0] = candidates_.size();
    sizes[op_.count + 1] = patterns_.size();
    sizes[2 * (op_.count + 1)] = links_.size();
  }

 private:
  struct Given {
    int64_t entity, degree;
    uint64_t places;  // a hash of the query's positions that hold it
  };

  // The query's distinct entities, rarest first, and otherwise in the query's order.
  int64_t gather_given(const OpenFact& query) {
    const int64_t* starts = op_.index.member_offsets;
    seen_.restart(query.end - query.begin);
    for (int64_t at = query.begin; at < query.end; ++at) {
      if (at == query.open) continue;
      const int64_t entity = op_.given[at];
      const int32_t i = seen_.add(entity, [&](int32_t fresh) {
        given_[fresh] = {entity, starts[entity + 1] - starts[entity], 0};
      });
      given_[i].places += scramble64(at - query.begin + 1);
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

  // Returns the number of positions in the facts chosen.
  int64_t choose_facts(const OpenFact& query) {
    const FactIndex& index = op_.index;
    int64_t listed = 0, spent = 0, positions = 0;
    for (int32_t i = 0; i < given_count_; ++i) listed += given_[i].degree;
    seen_.restart(lesser(listed, op_.limit));
    fact_count_ = 0;
    for (int32_t i = 0; i < given_count_; ++i) {
      const int64_t* members = index.members + index.member_offsets[given_[i].entity];
      for (int64_t m = 0; m < given_[i].degree; ++m) {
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

  void read(int64_t fact, const OpenFact& query, uint64_t asker) {
    const FactIndex& index = op_.index;
    const int64_t begin = index.offsets[fact], end = index.offsets[fact + 1];
    uint64_t placement = asker;
    int64_t shared = 0;
    for (int64_t at = begin; at < end; ++at) {
      const int32_t number = numbers_[at - begin] = candidate(index.entities[at]);
      if (number >= given_count_) continue;
      placement += given_[number].places * scramble64(~index.slots[at]);
      ++shared;
    }
    const bool known = shared >= end - begin - 1 && answers(begin, end, query);
    for (int64_t at = begin; at < end; ++at) {
      const int32_t number = numbers_[at - begin];
      const int64_t slot = index.slots[at];
      if (known ? slot == query.slot : number >= given_count_) {
        link(number, {static_cast<int64_t>(placement + slot), slot, shared, known});
      }
    }
  }

  // Whether the fact at these positions is the query with an answer filled in.
  bool answers(int64_t begin, int64_t end, const OpenFact& query) const {
    const int64_t gap = query.open - query.begin;
    bool same =
        end - begin == query.end - query.begin && op_.index.slots[begin + gap] == query.slot;
    for (int64_t i = 0; same && i < end - begin; ++i) {
      same = i == gap || op_.index.entities[begin + i] == op_.given[query.begin + i];
    }
    return same;
  }

  int32_t candidate(int64_t entity) {
    return candidates_.add(entity, [&](int32_t fresh) { op_.candidates[start_ + fresh] = entity; });
  }

  void link(int32_t candidate, const Pattern& met) {
    const int32_t pattern =
        patterns_.add(met.key, [&](int32_t fresh) { op_.patterns[start_ + fresh] = met; });
    const uint64_t pair = static_cast<uint64_t>(pattern) << 32 | candidate;
    const int32_t number = links_.add(pair, [&](int32_t fresh) {
      op_.link_candidates[start_ + fresh] = candidate;
      op_.link_patterns[start_ + fresh] = pattern;
      op_.link_counts[start_ + fresh] = 0;
    });
    ++op_.link_counts[start_ + number];
  }

  const OverlapEvidence& op_;
  Given* given_;
  int64_t* facts_;
  int32_t* numbers_;  // the candidates of the fact being read
  Numbering seen_, candidates_, patterns_, links_;
  int32_t given_count_ = 0;
  int64_t fact_count_ = 0, start_ = 0;
};

// Closes the gaps of one list. Its items may point into another, whose offsets are then `bases`.
template <class T>
void close_gaps(const OverlapEvidence& op, const int64_t* offsets, T* list,
                const int64_t* bases = nullptr) {
  for (int64_t query = 0; query < op.count; ++query) {
    T* items = list + offsets[query];
    const int64_t size = offsets[query + 1] - offsets[query];
    __builtin_memmove(items, list + query * op.room, size * sizeof(T));
    if constexpr (sizeof(T) == sizeof(int32_t)) {
      const int32_t base = bases ? bases[query] : 0;
      for (int64_t i = 0; i < size; ++i) items[i] += base;
    }
  }
}

}  // namespace

void run(Tag, const OverlapEvidence& op, const Launch& launch) {
  constexpr int64_t kGrain = 8;
  const int workers = parts_for(op.count, kGrain, launch.threads);
  Walker* walkers = launch.scratch<Walker>(workers);
  for (int worker = 0; worker < workers; ++worker) new (walkers + worker) Walker(op, launch);
  parallel_ranges(op.count, kGrain, workers, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t query = begin; query < end; ++query) walkers[worker].walk(query);
  });

  int64_t *candidates = op.offsets, *patterns = candidates + op.count + 1;
  int64_t* links = patterns + op.count + 1;
  for (int64_t* offsets = candidates; offsets <= links; offsets += op.count + 1) {
    offsets[0] = 0;
    for (int64_t query = 0; query < op.count; ++query) offsets[query + 1] += offsets[query];
  }
  close_gaps(op, candidates, op.candidates);
  close_gaps(op, patterns, op.patterns);
  close_gaps(op, links, op.link_candidates, candidates);
  close_gaps(op, links, op.link_patterns, patterns);
  close_gaps(op, links, op.link_counts);
}

}  // namespace rhkh::RHKH_ISA
