#include "ops/add_rows.h"

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {

// Each thread adds to its own range of the table's rows, so the order is that of the ids.
void run(Tag, const AddRows& op, const Launch& launch) {
  const int64_t parts = parts_for(op.count + op.rows, rows_per_task(op.d), launch.threads);
  parallel_parts(op.rows, parts, launch.threads, [&](int64_t begin, int64_t end, int64_t) {
    const int64_t first = begin * op.d, size = (end - begin) * op.d;
    fill(op.table + first, size, 0);
    if (op.base) add_to(op.table + first, op.base + first, size);
    for (int64_t i = 0; i < op.count; ++i) {
      if (op.ids[i] < begin || op.ids[i] >= end) continue;
      add_to(op.table + op.ids[i] * op.d, op.values + i * op.d, op.d);
    }
  });
}

}  // namespace rhkh::RHKH_ISA
