// Reads the exclusions and shifts of the ranking ops. Python has not checked them.
#pragma once

#include "cuda/warp.cuh"
#include "ops/target_scores.h"

namespace rhkh::cuda {

struct Span {
  int64_t begin, end;
};

// Where a query's list lies among the ids. Offsets that are out of range give an empty span.
RHKH_DEVICE Span span_of(const CandidateLists& lists, int64_t query) {
  if (!lists.offsets) return {0, 0};
  const int64_t begin = lists.offsets[query], end = lists.offsets[query + 1];
  return 0 <= begin && begin <= end && end <= lists.total ? Span{begin, end} : Span{0, 0};
}

// Shares one query's lists among kThreads neighbouring threads. It skips any entry that is out of
// range, and remembers the fault.
template <int kThreads>
class ListWalk {
 public:
  RHKH_DEVICE ListWalk(const TargetScores& scores, const Adjustments& adjustments, int64_t query)
      : scores_(scores), adjustments_(adjustments), query_(query) {}

  // Calls visit(id).
  template <class Visit>
  RHKH_DEVICE void exclusions(Visit visit) {
    each(adjustments_.excluded, [&](int64_t id, int64_t) { visit(id); });
  }

  // Calls visit(id, shift).
  template <class Visit>
  RHKH_DEVICE void shifts(Visit visit) {
    each(adjustments_.shifted, [&](int64_t id, int64_t i) {
      const float shift = adjustments_.shifts[i];
      has_fault_ |= 0.0f * shift != 0.0f;
      visit(id, shift);
    });
  }

  // Whether this thread has met one.
  RHKH_DEVICE bool has_fault() const { return has_fault_; }

  // Calls visit(id, its index in lists.ids). With `may_pad`, an id of -1 is skipped and is no
  // fault.
  template <class Visit>
  RHKH_DEVICE void each(const CandidateLists& lists, Visit visit, bool may_pad = false) {
    if (!lists.offsets) return;
    const auto [begin, end] = span_of(lists, query_);
    has_fault_ |= begin != lists.offsets[query_] || end != lists.offsets[query_ + 1];
    has_fault_ |= lists.offsets[0] != 0 || lists.offsets[scores_.count] != lists.total;
    for (int64_t i = begin + threadIdx.x % kThreads; i < end; i += kThreads) {
      const int64_t id = lists.ids[i];
      if (scores_.is_candidate(id)) {
        visit(id, i);
      } else {
        has_fault_ |= !(may_pad && id == -1);
      }
    }
  }

 private:
  const TargetScores& scores_;
  const Adjustments& adjustments_;
  int64_t query_;
  bool has_fault_ = false;
};

}  // namespace rhkh::cuda
