#include "ops/combiner_network.h"

#include "cpu/gemm.h"
#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {
namespace {

Vec relu(Vec x) { return x > 0 ? x : 0; }

float dot(const float* a, const float* b, int64_t size) {
  Vec sums{};
  for (int64_t i = 0; i < size; i += kLanes) sums += load(a + i, size - i) * load(b + i, size - i);
  return sum_lanes(sums);
}

void add_scaled(float* to, float factor, const float* from, int64_t size) {
  for (int64_t i = 0; i < size; i += kLanes) {
    store(to + i, load(to + i, size - i) + factor * load(from + i, size - i), size - i);
  }
}

void standardise(const float* from, const float* scale, int64_t size, float limit, float* to) {
  for (int64_t i = 0; i < size; i += kLanes) {
    const int64_t left = size - i;
    Vec x = (load(from + i, left) - load(scale + i, left)) * load(scale + size + i, left);
    x = x < limit ? x : limit;
    store(to + i, x > -limit ? x : -limit, left);
  }
}

// Runs a network on one shortlist at a time, and keeps what the backward pass needs.
class alignas(64) Pass {
 public:
  Pass(const Shortlists& lists, const Networks& networks, const Launch& launch)
      : lists_(lists),
        networks_(networks),
        length_(lists.length),
        inputs_(lists.inputs),
        hidden_(networks.hidden),
        stride_(padded(inputs_)),
        x_(launch.scratch<float>(length_ * stride_)),
        query_(launch.scratch<float>(lists.query_inputs + 1)),
        chances_(launch.scratch<float>(length_)),
        summary_(launch.scratch<float>(2 * hidden_)),
        bias_(launch.scratch<float>(hidden_)),
        first_(launch.scratch<float>(length_ * hidden_)),
        second_(launch.scratch<float>(length_ * hidden_)),
        first_grad_(launch.scratch<float>(length_ * hidden_)),
        summary_grad_(launch.scratch<float>(2 * hidden_)) {}

  void read(int64_t row) {
    row_ = row;
    for (int64_t k = 0; k < length_; ++k) {
      standardise(lists_.candidates + (row * length_ + k) * inputs_, networks_.candidate_scale,
                  inputs_, Networks::kCandidateLimit, x_ + k * stride_);
    }
    standardise(lists_.queries + row * lists_.query_inputs, networks_.query_scale,
                lists_.query_inputs, Networks::kQueryLimit, query_);
    query_[lists_.query_inputs] = 1;

    const float* scores = lists_.scores + row * length_;
    float peak = -1e30f, total = 0;
    for (int64_t k = 0; k < length_; ++k) peak = scores[k] > peak ? scores[k] : peak;
    for (int64_t k = 0; k < length_; k += kLanes) {
      const Vec some = load(scores + k, length_ - k);
      const Vec below = (some > -1e30f ? some : -1e30f) - peak;
      store(chances_ + k, exp(below < 0 ? below : 0), length_ - k);
    }
    for (int64_t k = 0; k < length_; ++k) total += chances_[k];
    for (int64_t k = 0; k < length_; ++k) chances_[k] /= total;
  }

  // Writes the corrections, and gives the query's level.
  float forward(const NetworkParts<const float>& w, float* out) {
    const float shared = dot(query_, w.query_linear, lists_.query_inputs + 1);
    for (int64_t k = 0; k < length_; ++k) {
      out[k] = dot(x_ + k * stride_, w.linear, inputs_) + shared;
      out[k] += lists_.penalties[row_ * length_ + k];
    }
    if (hidden_ == 0) return -30;

    multiply(row_of(query_, lists_.query_inputs + 1), right(w.query_first),
             {bias_, hidden_, w.slots + lists_.slots[row_] * hidden_, 0});
    multiply({x_, length_, inputs_, stride_, 1}, right(w.first), {first_, hidden_, bias_, 0});
    for (int64_t h = 0; h < hidden_; h += kLanes) {
      Vec mean{};
      for (int64_t k = 0; k < length_; ++k) {
        const Vec active = relu(load(first_ + k * hidden_ + h));
        store(first_ + k * hidden_ + h, active);
        mean += chances_[k] * active;
      }
      store(summary_ + h, mean);
      store(summary_ + hidden_ + h, relu(load(bias_ + h)));
    }
    multiply(row_of(summary_, 2 * hidden_), right(w.context), {bias_, hidden_});
    multiply(rows_of(first_), right(w.second), {second_, hidden_, bias_, 0});
    for (int64_t i = 0; i < length_ * hidden_; i += kLanes) {
      store(second_ + i, relu(load(second_ + i)));
    }
    for (int64_t k = 0; k < length_; ++k) out[k] += dot(second_ + k * hidden_, w.output, hidden_);
    return dot(summary_, w.level, 2 * hidden_);
  }

  // Adds to the gradient `g`, but writes that of the slot's vector to `slot_grad`.
  // `transposed` holds the transpose of `w.second`.
  void backward(const NetworkParts<const float>& w, const float* transposed, const float* grads,
                float level_grad, const NetworkParts<float>& g, float* slot_grad) {
    float total = 0;
    for (int64_t k = 0; k < length_; ++k) {
      add_scaled(g.linear, grads[k], x_ + k * stride_, inputs_);
      total += grads[k];
    }
    add_scaled(g.query_linear, total, query_, lists_.query_inputs + 1);
    if (hidden_ == 0) return;

    // The second layer's values are replaced by their gradients, and `bias_` gets their sum.
    for (int64_t h = 0; h < hidden_; h += kLanes) {
      Vec sum{}, output = load(g.output + h);
      for (int64_t k = 0; k < length_; ++k) {
        const Vec active = load(second_ + k * hidden_ + h);
        const Vec grad = active > 0 ? grads[k] * load(w.output + h) : 0;
        store(second_ + k * hidden_ + h, grad);
        output += grads[k] * active;
        sum += grad;
      }
      store(g.output + h, output);
      store(bias_ + h, sum);
    }
    add_scaled(g.level, level_grad, summary_, 2 * hidden_);
    for (int64_t i = 0; i < 2 * hidden_; ++i) {
      add_scaled(g.context + i * hidden_, summary_[i], bias_, hidden_);
      summary_grad_[i] = dot(w.context + i * hidden_, bias_, hidden_) + level_grad * w.level[i];
    }
    multiply({first_, hidden_, length_, 1, hidden_}, right(second_), sums(g.second));
    multiply(rows_of(second_), right(transposed), {first_grad_, hidden_});

    for (int64_t h = 0; h < hidden_; h += kLanes) {
      Vec sum = load(summary_ + hidden_ + h) > 0 ? load(summary_grad_ + hidden_ + h) : 0;
      for (int64_t k = 0; k < length_; ++k) {
        Vec grad = load(first_grad_ + k * hidden_ + h) + chances_[k] * load(summary_grad_ + h);
        grad = load(first_ + k * hidden_ + h) > 0 ? grad : 0;
        store(first_grad_ + k * hidden_ + h, grad);
        sum += grad;
      }
      store(slot_grad + h, sum);
    }
    multiply({x_, inputs_, length_, 1, stride_}, right(first_grad_), sums(g.first));
    for (int64_t i = 0; i <= lists_.query_inputs; ++i) {
      add_scaled(g.query_first + i * hidden_, query_[i], slot_grad, hidden_);
    }
  }

 private:
  Left row_of(const float* data, int64_t size) const { return {data, 1, size, size, 1}; }
  Left rows_of(const float* data) const { return {data, length_, hidden_, hidden_, 1}; }
  Right right(const float* data) const { return {data, hidden_, hidden_, Precision::kFloat32}; }
  Output sums(float* data) const { return accumulating(data, hidden_, true); }

  const Shortlists& lists_;
  const Networks& networks_;
  const int64_t length_, inputs_, hidden_, stride_;
  int64_t row_ = 0;
  float *x_, *query_, *chances_, *summary_, *bias_, *first_, *second_, *first_grad_, *summary_grad_;
};

class Corrector : Pass {
 public:
  Corrector(const NetworkCorrections& op, const Launch& launch)
      : Pass(op.lists, op.networks, launch), op_(op) {}

  void walk(int64_t row) {
    read(row);
    for (int64_t n = 0; n < op_.networks.count; ++n) {
      forward({op_.networks.weights + n * op_.networks.size, op_.lists, op_.networks.hidden},
              op_.out + (n * op_.lists.count + row) * op_.lists.length);
    }
  }

 private:
  const NetworkCorrections& op_;
};

// Each batch of rows has a gradient of its own, so that the order of the sums is fixed.
struct Batches {
  static constexpr int64_t kRows = 8;
  int64_t size;  // of the weights that come before the slots' vectors
  Slices<> gradients;
  float *slot_grads, *transposed;
};

class Learner : Pass {
 public:
  Learner(const NetworkLosses& op, const Batches& batches, const Launch& launch)
      : Pass(op.lists, op.networks, launch),
        op_(op),
        batches_(batches),
        weights_(op.networks.weights, op.lists, op.networks.hidden),
        values_(launch.scratch<float>(op.lists.length)),
        items_(launch.scratch<Item>(op.lists.length)) {}

  // `walk_queries` gives each thread whole batches, in order.
  void walk(int64_t number) {
    const int64_t row = op_.rows[number], hidden = op_.networks.hidden;
    read(op_.labels.owners[row]);
    float level_grad = 0;
    op_.losses[number] = loss(row, forward(weights_, values_), level_grad);
    if (!op_.gradient) return;
    float* gradient = batches_.gradients[number / Batches::kRows];
    if (number % Batches::kRows == 0) fill(gradient, batches_.size, 0);
    backward(weights_, batches_.transposed, values_, level_grad, {gradient, op_.lists, hidden},
             batches_.slot_grads + number * hidden);
  }

 private:
  struct Item {
    double mass;   // the exponential of the final score
    double slope;  // of the final score, with respect to the correction
    double damping, grad;
  };

  // Replaces the corrections in `values_` by the gradients of the mean loss. It works on the
  // exponentials of the scores, which saves most of the logarithms.
  double loss(int64_t row, double level, float& level_grad) {
    const int64_t length = op_.lists.length;
    const Labels& labels = op_.labels;
    const float* scores = op_.lists.scores + labels.owners[row] * length;
    const int8_t *is_answer = labels.is_answer + row * length,
                 *is_rival = labels.is_rival + row * length;
    const int8_t* is_sibling = labels.is_sibling + row * length;
    int64_t listed = 0, answer = -1;
    while (listed < length && scores[listed] > -kInfinity) ++listed;
    const double floor = scores[length - 1], lowest = floor - NetworkLosses::kFloorMargin;
    double peak = __builtin_fmax(floor, -1e30), total = 0;
    // GCC 12 for aarch64 crashes if this loop uses fmax.
    for (int64_t k = 0; k < listed; ++k) {
      if (scores[k] + values_[k] > peak) peak = scores[k] + values_[k];
    }
    const double floor_mass = __builtin_exp(floor - peak);
    for (int64_t k = 0; k < listed; ++k) {
      const double corrected = double{scores[k]} + values_[k];
      const double own =
          __builtin_exp(__builtin_fmax(__builtin_fmax(corrected, lowest) - peak, -600));
      items_[k].mass = own + floor_mass;
      items_[k].slope = corrected > lowest ? own / items_[k].mass : 0;
      total += items_[k].mass;
      answer = is_answer[k] ? k : answer;
    }

    // The limits on the exponents keep every mass and all the odds above 0 and finite.
    const double share = op_.valid_share, fold_share = op_.fold_share;
    const double odds_scale = __builtin_exp(__builtin_fmax(__builtin_fmin(level, 60), -60)) / total;
    double rivals = 0, others_loss = 0, others_grad = 0;
    for (int64_t k = 0; k < listed; ++k) {
      const double odds = items_[k].mass * odds_scale;
      const double damping = items_[k].damping = 1 / (1 + odds * (1 - share));
      items_[k].grad = 0;
      if (!is_rival[k] && !is_sibling[k]) continue;
      const double cases = 1 + odds * (1 - share + fold_share);
      rivals += is_rival[k] * items_[k].mass * damping;
      others_loss += __builtin_log(cases * (is_rival[k] ? damping : 1 / (odds * fold_share)));
      const double grad = (is_rival[k] ? damping : 0) - 1 / cases;
      items_[k].grad = op_.others_weight * grad;
      others_grad += grad;
    }
    const double own = answer < 0 ? labels.answer_scores[row] - peak
                                  : __builtin_log(items_[answer].mass * items_[answer].damping);
    const double rest = labels.log_rest[row] - peak;
    const double shift = __builtin_fmax(__builtin_fmax(own, rest), __builtin_log(rivals));
    const double unshift = __builtin_exp(__builtin_fmin(-shift, 700));  // reached if no rival
    const double sum = rivals * unshift + __builtin_exp(rest - shift) + __builtin_exp(own - shift);

    double relative_grad = 0;  // the sum of the gradients of the log-softmax
    for (int64_t k = 0; k < listed; ++k) {
      Item& item = items_[k];
      const double chance = (is_rival[k] | is_answer[k]) * item.mass * item.damping * unshift / sum;
      const double error = chance - is_answer[k];
      relative_grad += item.grad -= error * (1 - item.damping);
      item.grad += error;
    }
    fill(values_, length, 0);
    for (int64_t k = 0; k < listed; ++k) {
      const Item& item = items_[k];
      const double grad = (item.grad - relative_grad * item.mass / total) * item.slope / op_.count;
      values_[k] = __builtin_fabs(grad) > 1e-20 ? grad : 0;  // denormals would slow the products
    }
    level_grad = op_.others_weight * others_grad / op_.count;
    return __builtin_log(sum) + shift - own + op_.others_weight * others_loss;
  }

  const NetworkLosses& op_;
  const Batches& batches_;
  const NetworkParts<const float> weights_;
  float* values_;
  Item* items_;
};

}  // namespace

void run(Tag, const NetworkCorrections& op, const Launch& launch) {
  walk_queries<Corrector>(op.lists.count, launch, op);
}

void run(Tag, const NetworkLosses& op, const Launch& launch) {
  static_assert(Batches::kRows == kQueriesPerTask);
  const int64_t hidden = op.networks.hidden;
  const int64_t count = op.gradient ? divide_up(op.count, Batches::kRows) : 0;
  const NetworkParts<const float> weights(op.networks.weights, op.lists, hidden);
  const int64_t size = weights.slots - weights.linear;
  const Batches batches{size, Slices<>(launch, count, size),
                        launch.scratch<float>(count * Batches::kRows * hidden),
                        launch.scratch<float>(hidden * hidden)};
  transpose({weights.second, hidden, hidden, hidden, 1}, batches.transposed, hidden);
  walk_queries<Learner>(op.count, launch, op, batches);
  if (!op.gradient) return;
  sum_slices(batches.gradients, count, 0, size, op.gradient);
  fill(op.gradient + size, op.networks.size - size, 0);
  for (int64_t i = 0; i < op.count; ++i) {
    float* slot = op.gradient + size + op.lists.slots[op.labels.owners[op.rows[i]]] * hidden;
    add_to(slot, batches.slot_grads + i * hidden, hidden);
  }
}

}  // namespace rhkh::RHKH_ISA
