// Helpers for the kernels that make a list for each query.
#pragma once

#include <new>

#include "cpu/parallel.h"
#include "ops/links.h"

namespace rhkh::RHKH_ISA {

constexpr int64_t kAhead = 12;  // how many items ahead to prefetch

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

  // Empties the table. A round with few keys uses only its start, which stays in cache.
  void restart(int64_t most_keys) {
    bits_ = bits_for(most_keys);
    size_ = 0;
    ++round_;
  }

  int32_t size() const { return size_; }

  bool has(uint64_t key) const { return cell_of(key).round == round_; }

  // Gives the key's number, or -1.
  int32_t find(uint64_t key) const {
    const Cell& cell = cell_of(key);
    return cell.round == round_ ? cell.number : -1;
  }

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

constexpr int64_t kQueriesPerTask = 8;

// Calls walk(query) for each query, on a Walker(arguments..., launch) that no other thread uses.
template <class Walker, class... Arguments>
void walk_queries(int64_t count, const Launch& launch, Arguments&... arguments) {
  const int workers = parts_for(count, kQueriesPerTask, launch.threads);
  Walker* walkers = launch.scratch<Walker>(workers);
  for (int worker = 0; worker < workers; ++worker)
    new (walkers + worker) Walker(arguments..., launch);
  parallel_ranges(count, kQueriesPerTask, workers, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t query = begin; query < end; ++query) walkers[worker].walk(query);
  });
}

// Turns the lists' sizes, which start at offsets[1], into their offsets.
inline void sizes_to_offsets(int64_t count, int64_t* offsets) {
  offsets[0] = 0;
  for (int64_t list = 0; list < count; ++list) offsets[list + 1] += offsets[list];
}

// Hands out room for each query's links, to any thread. The lists lie next to one another, so
// that the memory which no link needs is never touched.
class LinkWriter {
 public:
  explicit LinkWriter(const Links& links) : links_(links) {}

  Link* claim(int64_t query, int64_t size) {
    links_.sizes[query] = size;
    links_.starts[query] = __atomic_fetch_add(&used_, size, __ATOMIC_RELAXED);
    return links_.items + links_.starts[query];
  }

 private:
  const Links links_;
  int64_t used_ = 0;
};

// A priority queue. Of equal priorities the earliest item comes first, and an item of priority 0 is
// left out.
class Queue {
 public:
  Queue(const Launch& launch, int64_t most) : heap_(launch.scratch<Item>(most)) {}

  template <class Priority>
  void restart(int32_t size, const Priority& priority_of) {
    size_ = 0;
    for (int32_t i = 0; i < size; ++i) {
      heap_[size_] = {priority_of(i), i};
      size_ += heap_[size_].priority > 0;
    }
    for (int32_t i = size_ / 2 - 1; i >= 0; --i) sink(i, heap_[i]);
  }

  bool empty() const { return size_ == 0; }

  int32_t take() {
    const int32_t first = heap_[0].number;
    sink(0, heap_[--size_]);
    return first;
  }

 private:
  struct Item {
    double priority;
    int32_t number;

    bool precedes(const Item& other) const {
      return (priority > other.priority) | ((priority == other.priority) & (number < other.number));
    }
  };

  void sink(int32_t at, Item item) {
    for (int32_t child = 2 * at + 1; child < size_; at = child, child = 2 * at + 1) {
      child += child + 1 < size_ && heap_[child + 1].precedes(heap_[child]);
      if (!heap_[child].precedes(item)) break;
      heap_[at] = heap_[child];
    }
    heap_[at] = item;
  }

  Item* heap_;
  int32_t size_ = 0;
};

}  // namespace rhkh::RHKH_ISA
