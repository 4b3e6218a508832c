#include "ops/merge_lists.h"

#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {

void run(Tag, const MergeLists& op, const Launch& launch) {
  const auto bounds = [&](int64_t source, int64_t row) {
    return op.offsets + source * (op.rows + 1) + row;
  };
  const auto items_in = [&](int64_t row) {
    int64_t items = 0;
    for (int64_t s = 0; s < op.sources; ++s) items += bounds(s, row)[1] - bounds(s, row)[0];
    return items;
  };
  int64_t most = 0;
  for (int64_t row = 0; row < op.rows; ++row) most = greater(most, items_in(row));

  Numbering seen(launch, most);
  op.merged_offsets[0] = 0;
  for (int64_t row = 0; row < op.rows; ++row) {
    const int64_t start = op.merged_offsets[row];
    seen.restart(items_in(row));
    for (int64_t source = 0; source < op.sources; ++source) {
      for (int64_t i = bounds(source, row)[0], end = bounds(source, row)[1]; i < end; ++i) {
        const int64_t id = op.ids[i];
        op.places[i] = start + seen.add(id, [&](int32_t fresh) { op.merged[start + fresh] = id; });
      }
    }
    op.merged_offsets[row + 1] = start + seen.size();
  }
}

}  // namespace rhkh::RHKH_ISA
