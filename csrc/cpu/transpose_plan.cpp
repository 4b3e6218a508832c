// A counting sort. Each thread counts, and later moves, its own stretch of the entries.
#include "ops/transpose_plan.h"

#include "cpu/parallel.h"
#include "ops/rhnn_aggregate.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const TransposePlan& given, const Launch& launch) {
  const TransposePlan op = given;
  const int64_t parts = parts_for(op.entries, greater(op.num_keys, 1 << 13), launch.threads);
  const Slices<int64_t> cursors(launch, parts, op.num_keys);
  parallel_parts(op.entries, parts, launch.threads, [&](int64_t begin, int64_t end, int64_t part) {
    int64_t* counts = cursors[part];
    for (int64_t key = 0; key < op.num_keys; ++key) counts[key] = 0;
    for (int64_t entry = begin; entry < end; ++entry) ++counts[op.keys[entry]];
  });

  int64_t total = 0;
  for (int64_t key = 0; key < op.num_keys; ++key) {
    op.out_offsets[key] = total;
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t count = cursors[part][key];
      cursors[part][key] = total;
      total += count;
    }
  }
  op.out_offsets[op.num_keys] = total;

  parallel_parts(op.entries, parts, launch.threads, [&](int64_t begin, int64_t end, int64_t part) {
    int64_t* next = cursors[part];
    for (int64_t entry = begin, row = row_of(op.offsets, op.rows, begin); entry < end; ++entry) {
      while (op.offsets[row + 1] <= entry) ++row;
      const int64_t at = next[op.keys[entry]]++;
      op.out_indices[2 * at] = op.others[entry];
      op.out_indices[2 * at + 1] = static_cast<int32_t>(row);
      op.out_weights[at] = op.weights[entry];
    }
  });
}

}  // namespace rhkh::RHKH_ISA
