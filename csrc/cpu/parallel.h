// Parallel loops. Results may depend on the number of threads, but never on how they were
// scheduled.
#pragma once

#include "cpu/simd.h"

// The kernels share torch's threads, which belong to GCC's OpenMP runtime. They call its ABI
// directly, because Clang compiles `#pragma omp` for LLVM's runtime, which has threads of its own.
extern "C" {
void GOMP_parallel(void (*work)(void*), void* data, unsigned threads, unsigned flags);
int omp_get_thread_num();
}

namespace rhkh::RHKH_ISA {

// Calls body(task, worker) for each task; worker < threads picks the caller's private scratch.
template <class Body>
void parallel_for(int64_t tasks, [[maybe_unused]] int threads, const Body& body) {
#ifdef RHKH_WITH_OPENMP
  if (tasks > 1 && threads > 1) {
    struct alignas(64) {  // on a cache line of its own, since every thread writes to it
      int64_t value = 0;
    } next;
    auto work = [&, tasks] {
      const int worker = omp_get_thread_num();
      for (int64_t task; (task = __atomic_fetch_add(&next.value, 1, __ATOMIC_RELAXED)) < tasks;) {
        body(task, worker);
      }
    };
    const auto start = [](void* data) { (*static_cast<decltype(work)*>(data))(); };
    return GOMP_parallel(start, &work, threads, 0);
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
