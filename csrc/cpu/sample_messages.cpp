// The index of a large graph does not fit in cache, so each pass runs over one flat list of the
// drawn facts and fetches ahead in it.
#include "ops/sample_messages.h"

#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int64_t kGrain = 64;  // receivers in a task

// The positions of a drawn fact. A hidden fact has none.
struct Span {
  int64_t begin, end;
};

struct Message {
  int32_t sender, slot;
};

class Sampler {
 public:
  Sampler(const SampleMessages& op, const Launch& launch)
      : op_(op),
        launch_(launch),
        hidden_(launch, op.num_hidden),
        span_offsets_(launch.scratch<int64_t>(op.count + 1)),
        rooms_(launch.scratch<int64_t>(op.count + 1)) {
    hidden_.restart(op.num_hidden);
    for (int64_t i = 0; i < op.num_hidden; ++i) hidden_.add(op.hidden[i], [](int32_t) {});
  }

  void run() {
    for (int64_t row = 0; row < op_.count; ++row) {
      span_offsets_[row + 1] = lesser(op_.index.degree(op_.receivers[row]), op_.fanout);
    }
    sizes_to_offsets(op_.count, span_offsets_);
    spans_ = launch_.scratch<Span>(span_offsets_[op_.count]);
    each_task([&](int64_t begin, int64_t end) { draw_facts(begin, end); });

    // A fact sends at most one message for each position, so that is the room for a receiver.
    sizes_to_offsets(op_.count, rooms_);
    messages_ = launch_.scratch<Message>(rooms_[op_.count]);
    weights_ = launch_.scratch<float>(rooms_[op_.count]);
    each_task([&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) list_messages(row, span_offsets_[end]);
    });

    sizes_to_offsets(op_.count, op_.offsets);
    Message* messages = launch_.result<Message>(op_.offsets[op_.count]);
    float* weights = launch_.result<float>(op_.offsets[op_.count]);
    each_task([&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        group_by_slot(row, messages + op_.offsets[row], weights + op_.offsets[row]);
      }
    });
  }

 private:
  template <class Body>
  void each_task(const Body& body) const {
    parallel_ranges(op_.count, kGrain, launch_.threads,
                    [&](int64_t begin, int64_t end, int) { body(begin, end); });
  }

  void draw_facts(int64_t begin, int64_t end) const {
    const FactIndex index = op_.index;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t entity = op_.receivers[row], degree = index.degree(entity);
      const int64_t* facts = index.members + index.member_offsets[entity];
      int64_t next = degree > op_.fanout ? op_.draws[row] % degree : 0;
      for (int64_t i = span_offsets_[row]; i < span_offsets_[row + 1]; ++i) {
        spans_[i].begin = facts[next];  // the fact's id, until the loop below replaces it
        next = next + 1 == degree ? 0 : next + 1;
      }
    }
    const int64_t last = span_offsets_[end] - 1;
    for (int64_t row = begin; row < end; ++row) {
      int64_t room = 0;
      for (int64_t i = span_offsets_[row]; i < span_offsets_[row + 1]; ++i) {
        __builtin_prefetch(index.offsets + spans_[lesser(i + 2 * kAhead, last)].begin);
        const int64_t fact = spans_[i].begin;
        const bool is_hidden = op_.num_hidden && hidden_.has(fact);
        spans_[i] = {index.offsets[fact], index.offsets[fact + !is_hidden]};
        room += spans_[i].end - spans_[i].begin;
      }
      rooms_[row + 1] = room;
    }
  }

  // Each position sends a message to every other position that holds the receiver.
  void list_messages(int64_t row, int64_t task_end) const {
    const FactIndex index = op_.index;
    const int64_t receiver = op_.receivers[row];
    Message* messages = messages_ + rooms_[row];
    float* weights = weights_ + rooms_[row];
    int64_t size = 0, kept = 0;
    for (int64_t i = span_offsets_[row]; i < span_offsets_[row + 1]; ++i) {
      const Span span = spans_[i], ahead = spans_[lesser(i + kAhead, task_end - 1)];
      __builtin_prefetch(index.entities + ahead.begin);
      __builtin_prefetch(index.entities + ahead.end - 1);
      __builtin_prefetch(index.slots + ahead.begin);
      __builtin_prefetch(index.slots + ahead.end - 1);
      int32_t own = 0;
      for (int64_t p = span.begin; p < span.end; ++p) own += index.entities[p] == receiver;
      kept += own > 0;
      for (int64_t p = span.begin; p < span.end; ++p) {
        const int32_t repeats = own - (index.entities[p] == receiver);
        messages[size] = {static_cast<int32_t>(index.entities[p]),
                          static_cast<int32_t>(index.slots[p])};
        weights[size] = repeats;
        size += repeats > 0;
        __builtin_prefetch(index.member_offsets + index.entities[p]);
      }
    }
    // The sum is scaled by degree / taken, and the degree that is left is about kept times that.
    const int64_t taken = span_offsets_[row + 1] - span_offsets_[row];
    const float factor = index.degree(receiver) / static_cast<float>(greater(taken * kept, 1));
    for (int64_t i = 0; i < size; ++i) {
      weights[i] *= __builtin_sqrtf(factor / index.degree(messages[i].sender));
    }
    op_.offsets[row + 1] = size;
  }

  // Copies a receiver's messages to the result, by a counting sort.
  void group_by_slot(int64_t row, Message* messages, float* weights) const {
    const Message* listed = messages_ + rooms_[row];
    const int64_t size = op_.offsets[row + 1] - op_.offsets[row];
    const auto group_of = [&](int64_t i) { return listed[i].slot & (kSlotGroups - 1); };
    int64_t starts[kSlotGroups + 1] = {};
    for (int64_t i = 0; i < size; ++i) ++starts[group_of(i) + 1];
    for (int64_t group = 0; group < kSlotGroups; ++group) starts[group + 1] += starts[group];
    for (int64_t i = 0; i < size; ++i) {
      const int64_t at = starts[group_of(i)]++;
      messages[at] = listed[i];
      weights[at] = weights_[rooms_[row] + i];
    }
  }

  const SampleMessages op_;
  const Launch launch_;
  Numbering hidden_;
  int64_t *const span_offsets_, *const rooms_;  // (count + 1): into spans_, and into messages_
  Span* spans_ = nullptr;
  Message* messages_ = nullptr;
  float* weights_ = nullptr;
};

}  // namespace

void run(Tag, const SampleMessages& op, const Launch& launch) { Sampler(op, launch).run(); }

}  // namespace rhkh::RHKH_ISA
