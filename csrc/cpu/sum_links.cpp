#include "cpu/sources.h"

namespace rhkh::RHKH_ISA {
namespace {

// Writes a query's list at `starts[query]`, and the list's size to `op.offsets[query + 1]`.
class alignas(64) Walker {
 public:
  Walker(const SumLinks& op, const int64_t* starts, int64_t most, const Launch& launch)
      : op_(op), starts_(starts), sums_(launch.scratch<double>(most)), candidates_(launch, most) {}

  void walk(int64_t query) {
    int64_t* ids = op_.ids + starts_[query];
    candidates_.restart(links_of(op_.sources, query));
    for (int64_t s = 0; s < op_.sources.count; ++s) {
      each_term(op_.sources.list[s], query, [&](const Link& link, double term) {
        const int32_t number = candidates_.add(link.candidate, [&](int32_t fresh) {
          ids[fresh] = link.candidate;
          sums_[fresh] = 0;
        });
        sums_[number] += op_.betas[s] * term;  // float64 keeps ties in any order of terms
      });
    }
    for (int32_t i = 0; i < candidates_.size(); ++i) op_.sums[starts_[query] + i] = sums_[i];
    op_.offsets[query + 1] = candidates_.size();
  }

 private:
  const SumLinks& op_;
  const int64_t* starts_;
  double* sums_;
  Numbering candidates_;
};

}  // namespace

void run(Tag, const SumLinks& op, const Launch& launch) {
  const int64_t count = op.sources.queries, most = most_links(op.sources);
  int64_t* starts = launch.scratch<int64_t>(count + 1);
  for (int64_t query = 0; query < count; ++query) starts[query + 1] = links_of(op.sources, query);
  sizes_to_offsets(count, starts);
  op.offsets[0] = 0;
  walk_queries<Walker>(count, launch, op, starts, most);
  for (int64_t query = 0; query < count; ++query) {
    const int64_t start = op.offsets[query], size = op.offsets[query + 1];
    if (size) {
      __builtin_memmove(op.ids + start, op.ids + starts[query], size * sizeof(int64_t));
      __builtin_memmove(op.sums + start, op.sums + starts[query], size * sizeof(float));
    }
    op.offsets[query + 1] += start;
  }
}

}  // namespace rhkh::RHKH_ISA
