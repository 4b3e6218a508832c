// Each query gets a row of rough scores for one span of the table at a time. A candidate is scored
// again in float32 only if it might tie with the answer, be the peak, or be among the k best. So
// all results are those of float32 scores, except that the log-sum-exp also adds up rough ones.
//
// `Rank` and `Topk` run this kernel too. They leave out the outputs that they do not want.
#include "ops/survey.h"

#include "cpu/best_candidates.h"
#include "cpu/rough_scores.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int64_t kSpan = RoughScores::kSpan;
constexpr int64_t kQueryBlock = 8 * kTileRows;

struct Item {
  int32_t id;
  float value;
};

struct Items {
  Item *first, *last;

  Item* begin() const { return first; }
  Item* end() const { return last; }
  int64_t size() const { return last - first; }
};

// A copy of each query's list, with its items in the order of their spans.
class SpanLists {
 public:
  SpanLists(const CandidateLists& lists, const float* values, const TargetScores& in,
            const Launch& launch)
      : offsets_(lists.offsets),
        items_(launch.scratch<Item>(lists.total)),
        cursors_(launch.scratch<int64_t>(in.count)) {
    if (!offsets_) return;
    const int64_t spans = divide_up(in.candidates, kSpan);
    const Slices<int64_t> all_starts(launch, launch.threads, spans + 1);
    parallel_ranges(in.count, 64, launch.threads, [&](int64_t begin, int64_t end, int worker) {
      int64_t* starts = all_starts[worker];
      for (int64_t query = begin; query < end; ++query) {
        const int64_t first = offsets_[query], last = offsets_[query + 1];
        for (int64_t span = 0; span <= spans; ++span) starts[span] = 0;
        for (int64_t i = first; spans > 1 && i < last; ++i) ++starts[lists.ids[i] / kSpan + 1];
        starts[0] = cursors_[query] = first;
        for (int64_t span = 0; span < spans; ++span) starts[span + 1] += starts[span];
        for (int64_t i = first; i < last; ++i) {
          const int64_t place = spans > 1 ? starts[lists.ids[i] / kSpan]++ : i;
          items_[place] = {static_cast<int32_t>(lists.ids[i]), values ? values[i] : 0};
        }
      }
    });
    for (int64_t query = 0; query < in.count; ++query) {
      longest_ = greater(longest_, offsets_[query + 1] - offsets_[query]);
    }
  }

  int64_t longest() const { return longest_; }

  // Gives a query's items in the next span, which ends at the candidate `end`.
  Items take(int64_t query, int64_t end) const {
    if (!offsets_) return {};
    const int64_t first = cursors_[query], limit = offsets_[query + 1];
    int64_t last = first < limit && items_[limit - 1].id < end ? limit : first;
    while (last < limit && items_[last].id < end) ++last;
    cursors_[query] = last;
    return {items_ + first, items_ + last};
  }

 private:
  const int64_t* offsets_;
  Item* items_;
  int64_t* cursors_;
  int64_t longest_ = 0;
};

// The largest of some scores, and the sum of e^(score - peak).
struct Mass {
  float peak = -kInfinity;
  double sum = 0;

  void add(const Mass& other) {
    if (other.peak == -kInfinity) return;
    const double top = other.peak > peak ? other.peak : peak;
    sum = sum * __builtin_exp(peak - top) + other.sum * __builtin_exp(other.peak - top);
    peak = top;
  }
};

// How an answer stands among the rivals that have been seen so far.
struct Standing {
  float target = -kInfinity;
  int64_t above = 0, level = 0;
};

// Rough scores that fill whole vectors. Each is -inf, or within `error` of `exact(place)`.
template <class Exact>
struct Row {
  float* scores;
  int64_t width;
  float error;
  Exact exact;

  // Calls body(place) for each score from `low` to `high`, and counts the scores above `high`.
  template <class Body>
  int64_t each_between(float low, float high, const Body& body) const {
    low = low > -__FLT_MAX__ ? low : -__FLT_MAX__;
    int64_t above = 0;
    const float* const row = scores;
    for (int64_t start = 0, end = width; start < end; start += kLanes) {
      const Vec score = load(row + start);
      const uint32_t higher = lanes_above(score, splat(high));
      above += __builtin_popcount(higher);
      uint32_t near = ~(higher | lanes_above(splat(low), score)) & ((1u << kLanes) - 1);
      for (; __builtin_expect(near, 0); near &= near - 1) body(start + __builtin_ctz(near));
    }
    return above;
  }

  void count_rivals(Standing& standing) const {
    const float target = standing.target;
    int64_t above = 0;
    const int64_t far_above = each_between(target - error, target + error, [&](int64_t place) {
      const float score = exact(place);
      above += score > target;
      standing.level += score == target;
    });
    standing.above += far_above + above;
  }

  // The exponentials leave the memory bus idle, so this fetches `width` scores from `next`.
  Mass mass(const float* next = nullptr) const {
    Vec tops = splat(-kInfinity), sums{};
    for (int64_t i = 0; i < width; i += kLanes) tops = larger(tops, load(scores + i));
    float top = tops[0], peak = -kInfinity;
    for (int lane = 1; lane < kLanes; ++lane) top = tops[lane] > top ? tops[lane] : top;
    if (top == -kInfinity) return {};
    each_between(top - 2 * error, kInfinity, [&](int64_t place) {
      scores[place] = exact(place);
      peak = scores[place] > peak ? scores[place] : peak;
    });
    for (int64_t i = 0; i < width; i += kLanes) {
      if (next) __builtin_prefetch(next + i, 0, 2);
      sums += exp(load(scores + i) - peak);
    }
    return {peak, sum_lanes(sums)};
  }
};

template <class Exact>
Row(float*, int64_t, float, Exact) -> Row<Exact>;

class Kernel {
 public:
  Kernel(const Survey& op, const Launch& launch)
      : op_(op),
        in_(op.scores),
        rough_(in_, launch, !op.levels),
        excluded_(op.adjustments.excluded, nullptr, in_, launch),
        shifted_(op.adjustments.shifted, op.adjustments.shifts, in_, launch),
        skipped_(op.skipped, nullptr, in_, launch),
        block_(lesser(kQueryBlock, divide_up(in_.count, launch.threads))),
        workers_(lesser(launch.threads, divide_up(in_.count, block_))),
        queries_(launch.scratch<Query>(in_.count)),
        answers_(launch.scratch<Answer>(op.answers.total)),
        rows_(launch, workers_, (block_ + 1) * rough_.stride()),
        shift_rows_(launch, workers_, rough_.stride()),
        maxima_(launch, workers_, rough_.stride()),
        linked_(launch, 2 * workers_, round_up(shifted_.longest(), kLanes)),
        keys_(launch, 2 * workers_, op.k ? rough_.stride() + op.k + 1 : 0) {
    for (int worker = 0; worker < workers_; ++worker) fill(shift_rows_[worker], rough_.stride(), 0);
  }

  void run() {
    for (int64_t first = 0; first < in_.candidates; first += kSpan) {
      rough_.load_span(first);
      parallel_ranges(in_.count, block_, workers_, [&](int64_t begin, int64_t end, int worker) {
        rough_.score(begin, end, rows_[worker]);
        for (int64_t query = begin; query < end; ++query) {
          if (first == 0) start(query);
          visit(query, rows_[worker] + (query - begin) * rough_.stride(), worker);
          if (rough_.end() == in_.candidates) finish(query);
        }
      });
    }
  }

 private:
  struct Query {
    Mass shifted, plain;
    bool is_finite = true;
  };

  struct Answer {
    Standing shifted, plain;
  };

  // Calls body(the answer's number, its id) for each of a query's answers.
  template <class Body>
  void each_answer(int64_t query, const Body& body) const {
    const auto [offsets, ids, total] = op_.answers;
    if (!offsets) return;
    for (int64_t i = offsets[query]; i < offsets[query + 1]; ++i) body(i, ids[i]);
  }

  // Until `finish`, a query's row of ids holds the keys of its best candidates.
  Key* best_of(int64_t query) const { return reinterpret_cast<Key*>(op_.top_ids) + query * op_.k; }

  void start(int64_t query) const {
    queries_[query] = {};
    for (int64_t i = 0; i < op_.k; ++i) best_of(query)[i] = 0;
    each_answer(query, [&](int64_t number, int64_t id) {
      Answer& answer = answers_[number] = {};
      if (id < 0) return;
      answer.shifted.target = answer.plain.target = exact_score(in_, query, id);
      const CandidateLists& lists = op_.adjustments.shifted;
      if (!lists.offsets) return;
      for (int64_t i = lists.offsets[query]; i < lists.offsets[query + 1]; ++i) {
        if (lists.ids[i] == id) answer.shifted.target += op_.adjustments.shifts[i];
      }
    });
  }

  // Takes in a query's scores for the current span.
  void visit(int64_t query, float* row, int worker) const {
    const int64_t first = rough_.first(), end = rough_.end(), width = rough_.width();
    Query& own = queries_[query];
    float error = rough_.error(query);
    if (error == kInfinity) {
      error = 0;
      own.is_finite &= rough_.score_exactly(query, row);
    }
    if (!own.is_finite) return;

    const Items linked = shifted_.take(query, end);
    float *plain = linked_[2 * worker], *shifted = linked_[2 * worker + 1];
    float *shifts = shift_rows_[worker], largest_shift = 0;
    for (int64_t i = 0; i < linked.size(); ++i) {
      const auto [id, shift] = linked.first[i];
      plain[i] = row[id - first];
      row[id - first] += shifts[id - first] = shift;
      own.is_finite &= __builtin_fabsf(row[id - first]) < kInfinity;  // the sum may overflow
      const float size = __builtin_fabsf(shift);
      largest_shift = size > largest_shift ? size : largest_shift;
    }
    error += largest_shift * 0x1p-21f;
    const Row all{row, width, error, [&](int64_t place) {
                    return exact_score(in_, query, first + place) + shifts[place];
                  }};
    if (op_.k) find_best(query, all, worker);

    // The shifted candidates move to two short rows, so that both standings share the long one.
    for (const Item& item : excluded_.take(query, end)) row[item.id - first] = -kInfinity;
    each_answer(query, [&](int64_t, int64_t id) {
      if (id >= first && id < end) row[id - first] = -kInfinity;
    });
    const int64_t room = round_up(linked.size(), kLanes);
    for (int64_t i = 0; i < linked.size(); ++i) {
      const int64_t place = linked.first[i].id - first;
      shifted[i] = row[place];
      if (row[place] == -kInfinity) plain[i] = -kInfinity;
      row[place] = -kInfinity;
      shifts[place] = 0;
    }
    for (int64_t i = linked.size(); i < room; ++i) plain[i] = shifted[i] = -kInfinity;
    const auto unshifted = [&](int64_t i) { return exact_score(in_, query, linked.first[i].id); };
    const Row plain_links{plain, room, error, unshifted};
    const Row shifted_links{shifted, room, error,
                            [&](int64_t i) { return unshifted(i) + linked.first[i].value; }};

    each_answer(query, [&](int64_t number, int64_t id) {
      if (id < 0) return;
      Answer& answer = answers_[number];
      Standing common{answer.plain.target, 0, 0};
      all.count_rivals(common);
      answer.plain.above += common.above;
      answer.plain.level += common.level;
      plain_links.count_rivals(answer.plain);
      if (answer.shifted.target != common.target) {
        common = {answer.shifted.target, 0, 0};
        all.count_rivals(common);
      }
      answer.shifted.above += common.above;
      answer.shifted.level += common.level;
      shifted_links.count_rivals(answer.shifted);
    });
    if (op_.levels) {
      const Mass common = all.mass(row + rough_.stride());
      own.plain.add(common);
      own.plain.add(plain_links.mass());
      own.shifted.add(common);
      own.shifted.add(shifted_links.mass());
    }
  }

  // The candidates that this scores again keep their exact scores in the row.
  template <class Exact>
  void find_best(int64_t query, const Row<Exact>& row, int worker) const {
    const int64_t first = rough_.first(), k = op_.k;
    const Items skipped = skipped_.take(query, rough_.end());
    for (Item& item : skipped) {
      item.value = row.scores[item.id - first];
      row.scores[item.id - first] = -kInfinity;
    }
    Key *best = best_of(query), *keys = keys_[2 * worker];
    const float here = bar_of_best(row.scores, row.width, k, maxima_[worker]) - row.error;
    const float earlier = score_of(best[k - 1]), bar = here > earlier ? here : earlier;
    int64_t count = 0;
    row.each_between(bar - row.error, kInfinity, [&](int64_t place) {
      keys[count++] = place;
      Prefetcher({in_.table + (first + place) * in_.d, in_.d}, 1).fetch_share();
    });
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = keys[i];
      keys[i] = key_of(row.scores[place] = row.exact(place), first + place);
    }
    keep_best(best, k, keys, keys_[2 * worker + 1], count);
    for (Item* item = skipped.last; item != skipped.first;) {  // backwards, since an id may repeat
      --item;
      row.scores[item->id - first] = item->value;
    }
  }

  void finish(int64_t query) const {
    const Query& own = queries_[query];
    for (int64_t i = query * op_.k; i < (query + 1) * op_.k; ++i) {
      const Key key = op_.top_ids[i];
      op_.top_scores[i] = own.is_finite ? score_of(key) : __builtin_nanf("");
      op_.top_ids[i] = id_of(key);
    }
    each_answer(query, [&](int64_t number, int64_t id) {
      for (int64_t side = 0; side < 2; ++side) {
        const Standing& standing = side ? answers_[number].plain : answers_[number].shifted;
        int64_t* ranks = op_.ranks + 2 * (2 * number + side);
        ranks[0] = !own.is_finite ? kNotFinite : (id >= 0) + standing.above;
        ranks[1] = !own.is_finite ? kNotFinite : ranks[0] + standing.level;
        if (!op_.levels) continue;
        const Mass& mass = side ? own.plain : own.shifted;
        float* levels = op_.levels + 3 * (2 * number + side);
        levels[0] = standing.target;
        levels[1] = mass.peak;
        levels[2] = mass.peak + __builtin_log(mass.sum);
      }
    });
  }

  const Survey op_;
  const TargetScores in_;
  RoughScores rough_;
  const SpanLists excluded_, shifted_, skipped_;
  const int64_t block_;
  const int workers_;
  Query* const queries_;
  Answer* const answers_;
  // For each worker. A row of shifts is 0 except during a visit.
  const Slices<> rows_, shift_rows_, maxima_, linked_;
  const Slices<Key> keys_;
};

}  // namespace

void run(Tag, const Survey& op, const Launch& launch) {
  if (op.scores.count > 0) Kernel(op, launch).run();
}

}  // namespace rhkh::RHKH_ISA
