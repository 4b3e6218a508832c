// Marks the ids in a bitmap. An id's place is then the number of marks before its own.
#include "ops/distinct_ids.h"

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const DistinctIds& op, const Launch& launch) {
  struct Word {
    uint64_t marks;
    int64_t before;
  };
  const int64_t size = divide_up(op.total, 64);
  Word* words = launch.scratch<Word>(size);
  for (int64_t i = 0; i < size; ++i) words[i].marks = 0;
  for (int64_t i = 0; i < op.count; ++i) words[op.ids[i] >> 6].marks |= 1ull << (op.ids[i] & 63);
  int64_t found = 0;
  for (int64_t i = 0; i < size; ++i) {
    words[i].before = found;
    found += __builtin_popcountll(words[i].marks);
  }

  int64_t* distinct = launch.result<int64_t>(found);
  parallel_ranges(size, 1 << 12, launch.threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin, at = words[begin].before; i < end; ++i) {
      for (uint64_t left = words[i].marks; left; left &= left - 1) {
        distinct[at++] = i * 64 + __builtin_ctzll(left);
      }
    }
  });
  parallel_ranges(op.count, 1 << 14, launch.threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      const Word word = words[op.ids[i] >> 6];
      const uint64_t lower = (1ull << (op.ids[i] & 63)) - 1;
      op.places[i] = word.before + __builtin_popcountll(word.marks & lower);
    }
  });
}

}  // namespace rhkh::RHKH_ISA
