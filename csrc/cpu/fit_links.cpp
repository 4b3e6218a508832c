#include "cpu/sources.h"

namespace rhkh::RHKH_ISA {
namespace {

// Turns a query's links into their gradients, in place: it multiplies each link's features by its
// candidate's error, and drops the links whose error is negligible.
class alignas(64) Walker {
 public:
  Walker(const FitLinks& op, int64_t most, const Launch& launch)
      : op_(op),
        numbers_(launch.scratch<int32_t>(most)),
        entities_(launch.scratch<int32_t>(most)),
        masses_(launch.scratch<float>(most)),
        logits_(launch.scratch<float>(most)),
        weights_(launch.scratch<float>(most)),
        candidates_(launch, most) {}

  void walk(int64_t number) {
    const Query& query = op_.queries.list[number];
    const int64_t answer = op_.queries.entities[query.open];
    const int64_t first_known = op_.known_offsets[number],
                  end_known = op_.known_offsets[number + 1];
    const auto add = [&](int64_t entity) {
      return candidates_.add(entity, [&](int32_t fresh) {
        __builtin_prefetch(op_.roles.offsets + entity);
        entities_[fresh] = entity;
        logits_[fresh] = 0;
      });
    };
    // Looks up the prior of the candidates that have been added since the last call.
    double unlisted = op_.totals[number] - 1;  // the prior's mass outside the candidates
    int32_t done = 0;
    const auto add_priors = [&] {
      for (const int32_t size = candidates_.size(); done < size; ++done) {
        const int64_t ahead = op_.roles.offsets[entities_[lesser(done + kAhead, size - 1)]];
        __builtin_prefetch(op_.roles.slots + ahead);
        __builtin_prefetch(op_.roles.counts + ahead);
        const double mass =
            op_.roles.count(entities_[done], query.slot) - (done == 0) + op_.floors[number];
        masses_[done] = mass;
        unlisted -= mass;
      }
    };
    candidates_.restart(1 + links_of(op_.sources, number) + end_known - first_known);
    add(answer);  // so the answer is candidate 0
    for (int64_t i = first_known; i < end_known; ++i) add(op_.known[i]);
    add_priors();
    fill(masses_ + 1, done - 1, 0);
    for (int64_t s = 0; s < op_.sources.count; ++s) {
      const Source& source = op_.sources.list[s];
      int32_t* next = numbers_;
      each_term(source, number, [&](const Link& link, double term) {
        logits_[*next++ = add(link.candidate)] += term;
      });
      add_priors();
      if (next > numbers_) keep_gradients(source.links, number, softmax(unlisted));
    }
  }

 private:
  // Sets `weights_` to the probabilities times a common factor, and gives that factor's inverse.
  float softmax(double unlisted) {
    const int32_t size = candidates_.size();
    Vec peaks{};
    for (int32_t i = 0; i < size; i += kLanes) {
      const Vec logits = load(logits_ + i, size - i);
      peaks = ((load(masses_ + i, size - i) > 0) & (logits > peaks)) ? logits : peaks;
    }
    float peak = 0;
    for (int lane = 0; lane < kLanes; ++lane) peak = peaks[lane] > peak ? peaks[lane] : peak;
    Vec sums{};
    for (int32_t i = 0; i < size; i += kLanes) {
      const Vec below = load(logits_ + i, size - i) - peak;
      const Vec weights = load(masses_ + i, size - i) * exp(below < 0 ? below : 0);
      store(weights_ + i, weights, size - i);
      sums += weights;
    }
    const double total =
        (unlisted > 1e-6 ? unlisted : 1e-6) * __builtin_exp(-peak) + sum_lanes(sums);
    return 1 / total;
  }

  void keep_gradients(const Links& links, int64_t query, float scale) const {
    Link* items = links.items + links.starts[query];
    int64_t kept = 0;
    for (int64_t i = 0; i < links.sizes[query]; ++i) {
      const float error = weights_[numbers_[i]] * scale - (numbers_[i] == 0);
      items[kept] = items[i];
      for (float& feature : items[kept].features) feature *= error;
      kept += __builtin_fabsf(error) > op_.negligible;
    }
    links.sizes[query] = kept;
  }

  const FitLinks& op_;
  int32_t* numbers_;  // the candidate of each link of one source
  int32_t* entities_;
  float *masses_, *logits_, *weights_;
  Numbering candidates_;
};

// Updates the rows of one table that belong to one of `parts` parts. It adds their gradients
// in the order of the queries, so the result does not depend on the number of threads.
void update(const FitLinks& op, const Source& source, int which, uint32_t part, uint32_t parts) {
  const Weights& table = source.tables[which];
  const auto each_row = [&](const auto& body) {
    for (int64_t query = 0; query < op.queries.count; ++query) {
      const Link* links = source.links.items + source.links.starts[query];
      for (int64_t i = 0, size = source.links.sizes[query]; i < size; ++i) {
        const int64_t ahead = links[lesser(i + kAhead, size - 1)].keys[which] & table.mask;
        __builtin_prefetch(table.state + 4 * ahead);
        const int64_t row = links[i].keys[which] & table.mask;
        if ((row >> 3 & (parts - 1)) == part) body(links[i], row, table.state + 4 * row);
      }
    }
  };
  each_row([](const Link& link, int64_t, float* state) {
    for (int i = 0; i < 2; ++i) state[2 + i] += link.features[i];
  });
  each_row([&](const Link&, int64_t row, float* state) {
    if (state[2] == 0 && state[3] == 0) return;
    for (int i = 0; i < 2; ++i) {
      state[i] += state[2 + i] * state[2 + i];
      table.rows[2 * row + i] -= op.rate * state[2 + i] / __builtin_sqrtf(state[i]);
      state[2 + i] = 0;
    }
  });
}

}  // namespace

void run(Tag, const FitLinks& op, const Launch& launch) {
  int64_t most = 0;
  for (int64_t query = 0; query < op.queries.count; ++query) {
    const int64_t known = op.known_offsets[query + 1] - op.known_offsets[query];
    most = greater(most, 1 + links_of(op.sources, query) + known);
  }
  walk_queries<Walker>(op.queries.count, launch, op, most);

  int64_t parts = 1;  // a power of two
  while (parts * op.sources.count < launch.threads) parts *= 2;
  parallel_for(op.sources.count * 2 * parts, launch.threads, [&](int64_t task, int) {
    update(op, op.sources.list[task / (2 * parts)], task / parts % 2, task % parts, parts);
  });
}

}  // namespace rhkh::RHKH_ISA
