#include "ops/trait_inputs.h"

#include "cpu/gemm.h"
#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {
namespace {

using Op = TraitInputs;
using End = TraitIndex::End;
using Trait = TraitIndex::Trait;

template <class T>
struct Span {
  const T *first, *last;

  const T* begin() const { return first; }
  const T* end() const { return last; }
  int64_t size() const { return last - first; }
  Span head(int64_t most) const { return {first, first + lesser(size(), most)}; }
};

// A set of ids that may hold a few others too. It spares most lookups in a hash table.
class Filter {
 public:
  void clear() { __builtin_memset(words_, 0, sizeof words_); }
  void add(uint32_t id) { words_[id / 64 % kWords] |= uint64_t{1} << id % 64; }
  bool may_have(uint32_t id) const { return words_[id / 64 % kWords] >> id % 64 & 1; }

 private:
  static constexpr uint32_t kWords = 1024;
  uint64_t words_[kWords];
};

void raise(float& best, float value) { best = value > best ? value : best; }

class alignas(64) Walker {
 public:
  Walker(const Op& op, const Launch& launch)
      : op_(op),
        index_(op.index),
        most_(op.limit * op.sample),
        places_(launch.scratch<int32_t>(op.width)),
        counts_(launch.scratch<float>(op.width)),
        columns_(launch.scratch<float>(op.width * Op::kColumns)),
        holders_(launch.scratch<Holder>(most_)),
        listed_(launch.scratch<int32_t>(most_ * op.sample + 1)),
        shared_(launch.scratch<Shared>(most_)),
        neighbours_(launch.scratch<Neighbour>(Op::kNeighbours * op.limit)),
        hits_(launch.scratch<const Trait*>(2 * op.limit + 2)),
        candidates_(launch, kSparse * op.width),
        holder_numbers_(launch, most_),
        shared_numbers_(launch, most_),
        neighbour_numbers_(launch, 2 * Op::kNeighbours * op.limit) {}

  void walk(int64_t number) {
    const Query& query = op_.queries.list[number];
    const int64_t *ids = op_.ids + number * op_.width, width = op_.width;
    hidden_ = query.hidden;
    fill(columns_, width * Op::kColumns, 0);
    candidates_.restart(kSparse * width);
    for (int64_t k = 0; k < width; ++k) {
      if (ids[k] < 0) continue;
      candidates_.add(ids[k], [&](int32_t fresh) { places_[fresh] = k; });
      __builtin_prefetch(index_.traits + index_.offsets[ids[k]]);
    }

    const int64_t given = lesser(query.end - query.begin - 1, Op::kMaxGiven);
    const int64_t limit = op_.limit / greater(given, 1);
    shared_numbers_.restart(most_);
    neighbour_numbers_.restart(2 * Op::kNeighbours * op_.limit);
    is_shared_.clear();
    is_neighbour_.clear();
    rules_ = likeness_ = 0;
    for (int64_t i = 0; i < given; ++i) {
      const int64_t at = query.begin + i + (query.begin + i >= query.open);
      const int64_t entity = op_.queries.entities[at];
      const int64_t type = op_.queries.slots[at] * index_.num_slots + query.slot;
      apply_rules(entity, type, limit);
      note_answers(group(entity, type), limit, given);
      note_neighbours(entity, Op::kNeighbours * limit);
    }
    for (int64_t k = 0; k < width; ++k) {
      column(4)[k] /= rules_ + 1e-9f;
      column(6)[k] /= likeness_ + 1e-9f;
      if (ids[k] >= 0) compare(ids[k], k);
    }

    for (int64_t i = 0, size = width * Op::kColumns; i < size; i += kLanes) {
      store(columns_ + i, log(1 + 30 * load(columns_ + i, size - i)), size - i);
    }
    transpose({columns_, Op::kColumns, width, width, 1}, op_.out + number * width * Op::kColumns,
              Op::kColumns);
  }

 private:
  static constexpr int64_t kSparse = 8;  // in a sparse table, the usual miss is easy to predict

  // `listed_[begin:end]` says where its answers stand among the candidates.
  struct Holder {
    int32_t entity, begin, end, has_answer;
    float likeness;
  };
  struct Shared {
    float count, share;  // of the answers that hold a trait
  };
  struct Neighbour {
    float edges, weight;
  };

  float* column(int which) const { return columns_ + which * op_.width; }

  Span<Trait> traits(int64_t entity) const {
    return {index_.traits + index_.offsets[entity], index_.traits + index_.offsets[entity + 1]};
  }

  Span<End> ends(int64_t group) const {
    return {index_.ends + index_.group_offsets[group],
            index_.ends + index_.group_offsets[group + 1]};
  }

  Span<End> group(int64_t entity, int64_t type) const {
    int64_t at = index_.entity_groups[entity], size = index_.entity_groups[entity + 1] - at;
    if (size == 0) return {};
    for (; size > 1; size -= size / 2) at += index_.types[at + size / 2] <= type ? size / 2 : 0;
    return index_.types[at] == type ? ends(at) : Span<End>{};
  }

  Holder& holder(int32_t entity, int64_t type) {
    return holders_[holder_numbers_.add(entity, [&](int32_t fresh) {
      Holder& made = holders_[fresh] = {entity, listed_size_, 0, 0, 0};
      for (const End& answer : group(entity, type).head(op_.sample)) {
        if (answer.fact == hidden_) continue;
        made.has_answer = 1;
        const int32_t number = candidates_.find(answer.entity);
        if (number >= 0) listed_[listed_size_++] = places_[number];
      }
      made.end = listed_size_;
    })];
  }

  void apply_rules(int64_t entity, int64_t type, int64_t limit) {
    const Span<Trait> own = traits(entity).head(limit);
    holder_numbers_.restart(own.size() * op_.sample);
    listed_size_ = 0;
    for (const Trait& trait : own) {
      __builtin_prefetch(index_.ends + index_.group_offsets[trait.group]);
    }
    for (const Trait& trait : own) {
      if (trait.fact == hidden_ || trait.holders == 1) continue;
      const float likeness = 3 / __builtin_sqrtf(trait.holders);
      int32_t all = 0, answered = 0;
      fill(counts_, op_.width, 0);
      for (const End& end : ends(trait.group).head(op_.sample)) {
        if (end.entity == entity || end.fact == hidden_) continue;
        Holder& other = holder(end.entity, type);
        ++all;
        answered += other.has_answer;
        other.likeness += likeness;
        for (int32_t i = other.begin; i < other.end; ++i) ++counts_[listed_[i]];
      }
      if (answered) add_rule(1.0f / (all + 5), 1.0f / (answered + 3));
      rules_ += answered / (answered + 3.0f);
    }
    for (int32_t h = 0; h < holder_numbers_.size(); ++h) {
      const Holder& other = holders_[h];
      if (!other.has_answer) continue;
      const float sizes = (traits(entity).size() + 3.0f) * (traits(other.entity).size() + 3);
      const float likeness = other.likeness / __builtin_sqrtf(sizes);
      likeness_ += likeness * likeness;
      for (int32_t i = other.begin; i < other.end; ++i) {
        raise(column(5)[listed_[i]], likeness);
        column(6)[listed_[i]] += likeness * likeness;
      }
    }
  }

  void add_rule(float over_all, float over_answered) {
    for (int64_t k = 0; k < op_.width; k += kLanes) {
      const int64_t left = op_.width - k;
      const auto add = [&](int which, Vec x) {
        store(column(which) + k, load(column(which) + k, left) + x, left);
      };
      for (int kind = 0; kind < 2; ++kind) {
        const Vec confidence = load(counts_ + k, left) * (kind ? over_answered : over_all);
        const Vec best = load(column(2 * kind) + k, left);
        store(column(2 * kind) + k, confidence > best ? confidence : best, left);
        add(2 * kind + 1, confidence * confidence);
        if (kind) add(4, confidence);
      }
    }
  }

  void note_answers(Span<End> answers, int64_t limit, int64_t given) {
    int64_t read = 0;
    for (const End& answer : answers.head(op_.sample)) read += answer.fact != hidden_;
    const int64_t unread = answers.size() - answers.head(op_.sample).size();
    const float share = 1.0f / (read * given), count = share * (read + unread);
    for (const End& answer : answers.head(op_.sample)) {
      if (answer.fact == hidden_) continue;
      for (const Trait& trait : traits(answer.entity).head(limit)) {
        if (trait.fact == hidden_) continue;
        is_shared_.add(trait.group);
        Shared& own =
            shared_[shared_numbers_.add(trait.group, [&](int32_t n) { shared_[n] = {}; })];
        own.count += count;
        own.share += share;
      }
    }
  }

  void note_neighbours(int64_t entity, int64_t limit) {
    for (const Trait& trait : traits(entity).head(limit)) {
      if (trait.fact == hidden_) continue;
      is_neighbour_.add(trait.entity);
      const auto meet = [&](int32_t fresh) {
        neighbours_[fresh] = {0, 1 / __builtin_sqrtf(traits(trait.entity).size())};
      };
      ++neighbours_[neighbour_numbers_.add(trait.entity, meet)].edges;
    }
  }

  void compare(int64_t candidate, int64_t k) const {
    // The first loop has no branch. It lists the traits that the other two must look up.
    const Trait **shared = hits_, **near = hits_ + op_.limit + 1;
    int64_t read = 0, num_shared = 0, num_near = 0;
    for (const Trait& trait : traits(candidate).head(op_.limit)) {
      const bool is_seen = trait.fact != hidden_;
      shared[num_shared] = near[num_near] = &trait;
      read += is_seen;
      num_shared += is_seen & is_shared_.may_have(trait.group);
      num_near += is_seen & is_neighbour_.may_have(trait.entity);
    }
    float out[Op::kColumns] = {};
    for (int64_t i = 0; i < num_shared; ++i) {
      const int32_t number = shared_numbers_.find(shared[i]->group);
      if (number < 0) continue;
      const float holders = shared[i]->holders, estimate = shared_[number].count / (holders + 4);
      const float confidence = estimate < 1 ? estimate : 1;
      raise(out[7], confidence);
      out[8] += confidence * confidence;
      out[9] += shared_[number].share / __builtin_sqrtf(holders);
      ++out[10];
    }
    if (const int32_t n = neighbour_numbers_.find(candidate); n >= 0)
      out[11] = neighbours_[n].edges;
    for (int64_t i = 0; i < num_near; ++i) {
      const int32_t number = neighbour_numbers_.find(near[i]->entity);
      if (number < 0) continue;
      out[12] += neighbours_[number].weight;
      out[13] += neighbours_[number].weight * neighbours_[number].weight;
      ++out[14];
    }
    out[10] /= greater(read, 1);
    out[14] /= greater(read, 1);
    for (int which = 7; which < Op::kColumns; ++which) column(which)[k] = out[which];
  }

  const Op& op_;
  const TraitIndex& index_;
  const int64_t most_;
  int32_t* places_;           // of each distinct candidate in the list
  float *counts_, *columns_;  // the output is built transposed
  Holder* holders_;
  int32_t* listed_;
  Shared* shared_;
  Neighbour* neighbours_;
  const Trait** hits_;
  Numbering candidates_, holder_numbers_, shared_numbers_, neighbour_numbers_;
  Filter is_shared_, is_neighbour_;
  int32_t hidden_ = -1, listed_size_ = 0;
  float rules_ = 0, likeness_ = 0;  // the totals that columns 4 and 6 are divided by
};

}  // namespace

void run(Tag, const Op& op, const Launch& launch) {
  walk_queries<Walker>(op.queries.count, launch, op);
}

}  // namespace rhkh::RHKH_ISA
