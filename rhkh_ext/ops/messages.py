"""How a graph describes its messages to `rhnn_aggregate`."""

from __future__ import annotations

from collections.abc import Sized
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Plans(NamedTuple):
    """`out[row] = Σ weight · left[i] · right[j]`, with the transposes that give its gradients.

    Each plan is three tensors: row offsets, `(i, j)` pairs sorted by `j` within a row, and weights.
    """

    forward: list[Tensor]
    left_gradient: list[Tensor]
    right_gradient: list[Tensor]

    @classmethod
    def build(
        cls,
        rows: Tensor,
        left: Tensor,
        right: Tensor,
        weights: Tensor,
        sizes: tuple[int, int, int],
        gradients: bool = True,
    ) -> Plans:
        """`sizes` are the numbers of output, left and right rows."""

        def plan(row: Tensor, i: Tensor, j: Tensor, num_rows: int, num_j: int) -> list[Tensor]:
            order = torch.argsort(row * num_j + j, stable=True)
            offsets = torch.bincount(row + 1, minlength=num_rows + 1).cumsum(0)
            return [offsets, torch.stack([i.int()[order], j.int()[order]], 1), weights[order]]

        return cls(
            plan(rows, left, right, sizes[0], sizes[2]),
            plan(left, rows, right, sizes[1], sizes[2]) if gradients else [],
            plan(right, rows, left, sizes[2], sizes[1]) if gradients else [],
        )

    def to(self, device: torch.device) -> Plans:
        return Plans(*([tensor.to(device) for tensor in plan] for plan in self))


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


class Block(NamedTuple):
    """The messages that some rows of a table receive from its other rows.

    It stands in for a `Hypergraph` in `ops.rhnn_aggregate`, whose result then has those rows only.
    """

    receivers: slice  # of the table
    rows: Tensor  # (messages,), rising, counted from the first receiver
    senders: Tensor  # (messages,): rows of the table
    slots: Tensor  # (messages,)
    weights: Tensor  # (messages,)
    num_entities: int  # rows of the table
    num_slots: int

    @property
    def device(self) -> torch.device:
        return self.rows.device

    @property
    def plans(self) -> list[Plans]:
        sizes = (self.receivers.stop - self.receivers.start, self.num_entities, self.num_slots)
        entries = (self.rows, self.senders, self.slots, self.weights)
        return [Plans.build(*entries, sizes, gradients=torch.is_grad_enabled())]
