"""How a graph describes its messages to `rhnn_aggregate`."""

from __future__ import annotations

from collections.abc import Sized
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from rhkh_ext.ops.transpose_plan import Plan, transpose_plan


class Plans(NamedTuple):
    """A plan, and the two transposes of it that give the gradients of its left and right sides."""

    forward: Plan
    left_gradient: Plan
    right_gradient: Plan

    @classmethod
    def build(
        cls, rows: Tensor, left: Tensor, right: Tensor, weights: Tensor, sizes: tuple[int, int, int]
    ) -> Plans:
        """`sizes` are the numbers of output, left and right rows. The entries are in any order."""
        order = torch.argsort(rows * sizes[2] + right, stable=True)
        forward = Plan.of(rows[order], left[order], right[order], weights[order], sizes[0])
        by_right = transpose_plan(forward, 1, sizes[2])
        return cls(forward, transpose_plan(by_right, 0, sizes[1]), by_right)

    def to(self, device: torch.device) -> Plans:
        return Plans._make(plan.to(device) for plan in self)

    def tensors(self) -> list[Tensor]:
        return [tensor for plan in self for tensor in plan]


class Graph(Protocol):
    """What `rhnn_aggregate` reads of a whole graph. `Hypergraph` is one."""

    num_entities: int
    num_slots: int
    # These three have one value for each position of each fact.
    entities: Tensor
    owners: Tensor  # the position's fact
    slots: Tensor  # the position's row of the role table

    @property
    def facts(self) -> Sized: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def plans(self) -> list[Plans]: ...
    def degree_scale(self, dtype: torch.dtype = ...) -> Tensor: ...
