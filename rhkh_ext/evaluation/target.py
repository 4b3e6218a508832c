"""Target scoring: queries whose scores are linear in the candidate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.data.facts import Facts
from rhkh_ext.evaluation.queries import Group, among
from rhkh_ext.graph.batch import Batch, FactTable
from rhkh_ext.models.base import Model, Targets
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.target_scores import Exclusions


@dataclass
class TargetQueries:
    targets: Targets

    def __getitem__(self, rows: slice | Tensor) -> TargetQueries:
        return TargetQueries(self.targets._replace(queries=self.targets.queries[rows]))

    def rank(self, answers: Tensor, exclude: Exclusions | None) -> tuple[Tensor, Tensor]:
        _, queries, table, bias = self.targets
        return ops.rank(queries, table, answers, bias=bias, exclude=exclude)

    def topk(
        self, k: int, exclude: Exclusions | None, ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        _, queries, table, bias = self.among(ids)
        return ops.topk(queries, table, k, bias=bias, exclude=among(ids, exclude))

    def among(self, ids: Tensor | None) -> Targets:
        """The targets with only these candidates, if any are given."""
        rows, queries, table, bias = self.targets
        if ids is None:
            return self.targets
        return Targets(rows, queries, table[ids], None if bias is None else bias[ids])

    def log_probabilities(self, answers: Tensor) -> Tensor:
        _, queries, table, bias = self.targets
        return ops.log_probabilities(queries, table, answers, bias=bias)

    def scores_of(self, ids: Tensor) -> Tensor:
        return self.targets.scores_of(ids)


def target_groups(model: Model, table: Tensor, facts: Facts) -> Iterator[Group]:
    first = 0
    for batch, wanted in _batches(model, table, facts):
        answers, keys = batch.pick(batch.answers), batch.query_keys()
        index = torch.arange(len(answers), device=answers.device)
        numbers = first + (index if wanted is None else wanted.cumsum(0) - 1)
        for targets in model.targets(table, batch):
            rows, queries = index[targets.rows], TargetQueries(targets)
            if wanted is not None:
                kept = torch.nonzero(wanted[rows])[:, 0]
                rows, queries = rows[kept], queries[kept]
            yield Group(numbers[rows], answers[rows], keys[rows], queries)
        first += len(index) if wanted is None else int(wanted.sum())


def _batches(model: Model, table: Tensor, facts: Facts) -> Iterator[tuple[Batch, Tensor | None]]:
    """Blocks of facts and, where a block is padded, which of its positions are queries.

    Our CPU kernels give a row the same result in any batch. Torch's products do so only at a
    fixed shape, so everywhere else each block is padded to one.
    """
    device = table.device
    padded = not (device.type == "cpu" and has_kernels(device, table.dtype))
    stored, has_open = FactTable(facts, model.graph), bool((facts.entities < 0).any())
    size = 8192 if device.type == "cuda" or (has_open and not padded) else 2048  # positions
    size = max(size, *model.graph.arities)
    first = 0
    while True:
        end = int(np.searchsorted(facts.offsets, facts.offsets[first] + size, "right")) - 1
        used = int(facts.offsets[end] - facts.offsets[first])
        ids = torch.arange(first, end, device=device)
        batch = stored.batch(ids, size if padded else used, padded=padded)
        wanted = ((batch.answers < 0) == has_open) & (batch.owners < len(ids))
        if padded:
            yield batch, wanted
        else:
            yield batch._replace(asked=torch.nonzero(wanted)[:, 0] if has_open else None), None
        if (first := end) == len(facts):
            return
