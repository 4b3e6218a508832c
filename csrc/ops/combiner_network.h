// The combiner's network, which corrects the scores of each query's best candidates.
// evidence/network.py has the equations, as the reference implementation.
#pragma once

#include "ops/kernel.h"

namespace rhkh {

struct Shortlists {
  int64_t count, length, inputs, query_inputs;
  const float* scores;      // (count, length); -inf where a list has run out
  const float* candidates;  // (count, length, inputs)
  const float* queries;     // (count, query_inputs)
  const int64_t* slots;     // (count)
  const float* penalties;   // (count, length)
};

// One network's weights are a flat array with these parts. A query's inputs get a constant 1.
template <class T>
struct NetworkParts {
  T *linear, *query_linear, *first, *query_first, *second, *context, *output, *level, *slots;

  RHKH_INLINE NetworkParts(T* flat, const Shortlists& lists, int64_t hidden)
      : linear(flat),
        query_linear(linear + lists.inputs),
        first(query_linear + lists.query_inputs + 1),
        query_first(first + lists.inputs * hidden),
        second(query_first + (lists.query_inputs + 1) * hidden),
        context(second + hidden * hidden),
        output(context + 2 * hidden * hidden),
        level(output + hidden),
        slots(level + 2 * hidden) {}
};

struct Networks {
  static constexpr float kCandidateLimit = 12, kQueryLimit = 6;  // on the standardised inputs

  int64_t count, size, hidden;  // `hidden` is a multiple of 16, and may be 0
  const float* weights;         // (count, size)
  // Each has two rows: the mean and the inverse standard deviation of each input.
  const float *candidate_scale, *query_scale;
};

struct NetworkCorrections {
  Shortlists lists;
  Networks networks;
  float* out;  // (networks.count, lists.count, length)
};
RHKH_CPU_KERNEL(NetworkCorrections)

// Says which of its query's listed candidates compete with each answer.
struct Labels {
  int64_t count;
  const int64_t* owners;                            // (count): the shortlist
  const int8_t *is_answer, *is_rival, *is_sibling;  // (count, length)
  const float *log_rest, *answer_scores;            // (count)
};

// Gives one network's loss on some rows of the labels, and the gradient of their mean. The result
// does not depend on the number of threads.
struct NetworkLosses {
  static constexpr double kFloorMargin = 25;

  Shortlists lists;
  Networks networks;
  Labels labels;
  int64_t count;
  const int64_t* rows;  // (count)
  double valid_share, fold_share, others_weight;
  float* losses;    // (count)
  float* gradient;  // (networks.size), or null
};
RHKH_CPU_KERNEL(NetworkLosses)

}  // namespace rhkh
