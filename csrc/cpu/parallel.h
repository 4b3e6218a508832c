// Parallel loops. Results may depend on the number of threads, but never on how they were
// scheduled.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include "cpu/simd.h"

namespace rhkh::RHKH_ISA {

// Calls body(task, worker) for each task; worker < threads picks the caller's private scratch.
template <class Body>
void parallel_for(int64_t tasks, [[maybe_unused]] int threads, const Body& body) {
#ifdef _OPENMP
  if (tasks > 1 && threads > 1) {
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t task = 0; task < tasks; ++task) body(task, omp_get_thread_num());
    return;
  }
#endif
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

// Calls body(begin, end, worker) for consecutive ranges of `grain` items.
template <class Body>
void parallel_ranges(int64_t count, int64_t grain, int threads, const Body& body) {
  parallel_for(divide_up(count, grain), threads, [&](int64_t task, int worker) {
    body(task * grain, lesser(count, (task + 1) * grain), worker);
  });
}

// Calls body(begin, end, part) for `parts` fixed, nearly equal ranges. Use it for sums across
// items, whose order must not vary.
template <class Body>
void parallel_parts(int64_t count, int64_t parts, int threads, const Body& body) {
  parallel_for(parts, threads, [&](int64_t part, int) {
    body(count * part / parts, count * (part + 1) / parts, part);
  });
}

// Gives the number of parts for `count` items: at most one a thread, each of at least `grain`
// items.
inline int64_t parts_for(int64_t count, int64_t grain, int threads) {
  return greater(1, lesser(threads, count / grain));
}

// Gives enough rows for a task to outweigh the cost of scheduling it.
inline int64_t rows_per_task(int64_t width) { return divide_up(16384, greater(width, 1)); }

// Scratch with a slice for each worker or part, on cache lines of its own.
template <class T = float>
class Slices {
 public:
  Slices(const Launch& launch, int64_t slices, int64_t size)
      : size_(round_up(size, 32)), data_(launch.scratch<T>(slices * size_)) {}
  T* operator[](int64_t slice) const { return data_ + slice * size_; }

 private:
  int64_t size_;
  T* data_;
};

// Sums `count` values from `offset` over the first `parts` slices, in order, into `out`.
inline void sum_slices(const Slices<>& slices, int64_t parts, int64_t offset, int64_t count,
                       float* out) {
  fill(out, count, 0);
  for (int64_t part = 0; part < parts; ++part) add_to(out, slices[part] + offset, count);
}

}  // namespace rhkh::RHKH_ISA
