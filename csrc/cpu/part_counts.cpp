#include "ops/part_counts.h"

#include "cpu/gemm.h"
#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {
namespace {

using Op = PartCounts;

class alignas(64) Walker {
 public:
  Walker(const Op& op, const Launch& launch)
      : op_(op),
        room_(round_up(op.width, kLanes)),
        terms_(launch.scratch<uint64_t>(op.width)),
        numbers_(launch.scratch<float>(5 * room_)),
        columns_(launch.scratch<float>(Op::kColumns * room_)) {
    fill(numbers_, 5 * room_, 0);
  }

  void walk(int64_t number) {
    const Query& query = op_.queries.list[number];
    const int64_t *ids = op_.ids + number * op_.width, *entities = op_.queries.entities;
    const bool hides = query.hidden >= 0;
    float *in_hidden = numbers_, *is_hidden = in_hidden + room_;
    float *alone = is_hidden + room_, *both = alone + room_, *others = both + room_;
    for (int64_t k = 0; k < op_.width; ++k) {
      terms_[k] = key_term(query.slot, ids[k]);
      in_hidden[k] = hides && ids[k] == entities[query.open];
      for (int64_t at = query.begin; hides && at < query.end; ++at) {
        if (entities[at] == ids[k] && op_.queries.slots[at] == query.slot) in_hidden[k] = 1;
      }
    }
    count_each(0, in_hidden, alone);

    uint64_t all_given = 0;  // the query's key will not do, since callers may alter it
    for (int64_t at = query.begin; at < query.end; ++at) {
      if (at != query.open) all_given += key_term(op_.queries.slots[at], entities[at]);
    }
    fill(columns_, Op::kColumns * room_, 0);
    const int64_t given = lesser(query.end - query.begin - 1, Op::kMaxGiven);
    for (int64_t i = 0; i < given; ++i) {
      const int64_t at = query.begin + i + (query.begin + i >= query.open);
      const int64_t slot = op_.queries.slots[at];
      const uint64_t term = key_term(slot, entities[at]);
      count_each(term, in_hidden, both);
      // If a role is repeated, the candidate may also be this entity, with the answer in its place.
      const int64_t twin = slot == query.slot ? entities[at] : -1;
      for (int64_t k = 0; k < op_.width; ++k) {
        is_hidden[k] = hides && (ids[k] == entities[query.open] || ids[k] == twin);
      }
      count_each(all_given - term + key_term(slot, -1), is_hidden, others);
      add(both, others, alone, greater(count(term) - hides, 0), i == 0, 1.0f / given);
    }

    for (int64_t i = 0; i < 8 * room_; i += kLanes)
      store(columns_ + i, log(1 + load(columns_ + i)));
    float* out = op_.out + number * op_.width * Op::kColumns;
    transpose({columns_, Op::kColumns, op_.width, room_, 1}, out, Op::kColumns);
    for (int64_t k = 0; k < op_.width; ++k) {
      if (ids[k] < 0) fill(out + k * Op::kColumns, Op::kColumns, 0);
    }
  }

 private:
  const int64_t* start_of(uint64_t sum) const {
    return op_.index.starts + (sum >> 1 >> (63 - op_.index.bits));
  }

  int64_t count(uint64_t sum) const {
    const int64_t *start = start_of(sum), key = sum >> 1;
    int64_t facts = 0;
    for (int64_t i = start[0]; i < start[1]; ++i) {
      facts += op_.index.parts[i].facts & -int64_t{op_.index.parts[i].key == key};
    }
    return facts;
  }

  // Counts the part that each candidate makes with the pairs whose terms sum to `rest`.
  void count_each(uint64_t rest, const float* hidden, float* out) const {
    for (int64_t k = 0; k < op_.width; ++k) __builtin_prefetch(start_of(rest + terms_[k]));
    for (int64_t k = 0; k < op_.width; ++k) {
      __builtin_prefetch(op_.index.parts + *start_of(rest + terms_[k]));
    }
    for (int64_t k = 0; k < op_.width; ++k) {
      out[k] = greater(count(rest + terms_[k]) - static_cast<int64_t>(hidden[k]), 0);
    }
  }

  // Takes in one given entity, which is in `own` facts.
  void add(const float* both, const float* others, const float* alone, float own, bool is_first,
           float share) const {
    for (int64_t k = 0; k < room_; k += kLanes) {
      const Vec joint = load(both + k);
      const Vec values[] = {joint, load(others + k), 30 * joint / (1 + own),
                            30 * joint / (1 + load(alone + k))};
      for (int which = 0; which < 4; ++which) {
        float *least = columns_ + which * room_ + k, *most = least + 4 * room_;
        const Vec x = values[which];
        store(least, is_first ? x : -larger(-x, -load(least)));
        store(most, larger(x, load(most)));
        if (which < 2)
          store(least + 8 * room_, load(least + 8 * room_) + (x > 0 ? splat(share) : 0));
      }
    }
  }

  const Op& op_;
  const int64_t room_;
  uint64_t* terms_;
  float *numbers_, *columns_;  // each holds rows of `room_`; the output is built transposed
};

}  // namespace

void run(Tag, const Op& op, const Launch& launch) {
  walk_queries<Walker>(op.queries.count, launch, op);
}

}  // namespace rhkh::RHKH_ISA
