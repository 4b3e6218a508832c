"""Plans, which list the terms of a sparse sum, and their transposes."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch
from rhkh_ext.ops.checks import check_offsets, check_range


class Plan(NamedTuple):
    """The entries of `out[row] = Σ weight · left[i] · right[j]`, row after row.

    The kernel multiplies by `right[j]` once for each run of entries with the same `j`.
    """

    offsets: Tensor  # (rows + 1,)
    indices: Tensor  # (entries, 2), int32: i and j
    weights: Tensor  # (entries,), float32

    @classmethod
    def of(cls, rows: Tensor, i: Tensor, j: Tensor, weights: Tensor, num_rows: int) -> Plan:
        """Makes a plan of entries that are sorted by row."""
        offsets = torch.searchsorted(rows, torch.arange(num_rows + 1, device=rows.device))
        return cls(offsets, torch.stack([i.int(), j.int()], 1), weights)

    @property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.weights))

    def to(self, device: torch.device) -> Plan:
        return Plan._make(tensor.to(device) for tensor in self)


def transpose_plan(plan: Plan, column: int, num_rows: int, keys: Tensor | None = None) -> Plan:
    """Regroups the entries by one `column` of their indices, and keeps their order within a group.

    An entry's new indices are its other index and its old row. `keys` can replace the column.
    """
    keys = (plan.indices[:, column] if keys is None else keys).int().contiguous()
    others = plan.indices[:, 1 - column]
    check_range("transpose_plan", "keys", keys, 0, num_rows)
    check_offsets("transpose_plan", plan.offsets, len(keys))
    if not (keys.is_cpu and has_kernels(keys.device)):  # a GPU uses torch's sort
        return reference(plan, keys, others, num_rows)
    out = Plan(plan.offsets.new_empty(num_rows + 1), *(x.new_empty(x.shape) for x in plan[1:]))
    launch("transpose_plan", plan.offsets, keys, others, plan.weights, *out)
    return out


def reference(plan: Plan, keys: Tensor, others: Tensor, num_rows: int) -> Plan:
    keys, order = keys.sort(stable=True)
    return Plan.of(keys.long(), others[order], plan.rows[order], plan.weights[order], num_rows)
