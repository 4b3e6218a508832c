"""Queries whose scores are a model's plus their candidates' evidence."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext import ops
from rhkh_ext.evaluation.full import FullQueries
from rhkh_ext.evaluation.queries import ScoredQueries, among, keeping
from rhkh_ext.evaluation.sweep import Sweep
from rhkh_ext.evaluation.target import TargetQueries
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.rank import rank_scores
from rhkh_ext.ops.target_scores import Exclusions, Shifts, check_finite, joined, rows_of, shifted
from rhkh_ext.ops.topk import topk_scores

SCORES_CHUNK = {"cpu": 1 << 22, "cuda": 1 << 25}


@dataclass
class ShiftedQueries:
    """The kernels add the shifts to target scores as they stream past. Full scores get them a
    bounded block at a time."""

    plain: ScoredQueries
    shifts: Shifts

    def __getitem__(self, rows: slice) -> ShiftedQueries:
        return ShiftedQueries(self.plain[rows], Shifts(*rows_of(self.shifts, rows)))

    def rank(self, answers: Tensor, exclude: Exclusions | None) -> tuple[Tensor, Tensor]:
        if isinstance(self.plain, TargetQueries):
            _, queries, table, bias = self.plain.targets
            return ops.rank(queries, table, answers, bias=bias, exclude=exclude, shifts=self.shifts)
        return joined(
            rank_scores(scores, answers[rows], *rows_of(exclude or (), rows))
            for rows, scores in self._blocks(self.shifts)
        )

    def topk(
        self, k: int, exclude: Exclusions | None, ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        shifts, exclude = _among(ids, self.shifts), among(ids, exclude)
        if isinstance(self.plain, TargetQueries):
            _, queries, table, bias = self.plain.among(ids)
            return ops.topk(queries, table, k, bias=bias, exclude=exclude, shifts=shifts)
        return joined(
            topk_scores(scores, k, *rows_of(exclude or (), rows))
            for rows, scores in self._blocks(shifts, ids)
        )

    def log_probabilities(self, answers: Tensor) -> Tensor:
        logs = torch.cat(
            [
                -functional.cross_entropy(scores, answers[rows], ignore_index=-1, reduction="none")
                for rows, scores in self._blocks(self.shifts)
            ]
        )
        check_finite("log_probabilities", ~logs.isfinite())
        return logs

    def scores_of(self, ids: Tensor) -> Tensor:
        keys, values = self._sorted
        wanted = (torch.arange(len(ids), device=ids.device)[:, None] << 32) + ids
        places = torch.searchsorted(keys, wanted)
        return self.plain.scores_of(ids) + values[places] * (keys[places] == wanted)

    @cached_property
    def _sorted(self) -> tuple[Tensor, Tensor]:
        """The shifts by query and id, then one that lies beyond them all."""
        keys, order = ((self.shifts.owners << 32) + self.shifts.ids).sort()
        last = torch.iinfo(keys.dtype).max
        values = functional.pad(self.shifts.values[order], (0, 1))
        return torch.cat([keys, keys.new_tensor([last])]), values

    def _blocks(self, shifts: Shifts, ids: Tensor | None = None) -> Iterator[tuple[slice, Tensor]]:
        for rows, scores in score_blocks(self.plain, ids):
            yield rows, shifted(scores, Shifts(*rows_of(shifts, rows)))


def score_blocks(
    queries: ScoredQueries, ids: Tensor | None = None
) -> Iterator[tuple[slice, Tensor]]:
    """The scores of `ids`, or of all entities, for a stretch of the queries at a time."""
    if isinstance(queries, FullQueries):  # these come in blocks already
        yield slice(None), Sweep(queries.open_facts, ids).exact()
        return
    assert isinstance(queries, TargetQueries)
    _, vectors, table, bias = queries.among(ids)
    step = min(max(SCORES_CHUNK.get(table.device.type, 1 << 22) // len(table), 16), 1024)
    is_exact = table.is_cpu and has_kernels(table.device, table.dtype)
    for start in range(0, max(len(vectors), 1), step):
        block = vectors[start : start + step]
        # Torch's products give a row the same result only at a fixed shape.
        padded = block if is_exact else functional.pad(block, (0, 0, 0, step - len(block)))
        yield slice(start, start + step), ops.linear(padded, table.T, bias)[: len(block)]


def _among(ids: Tensor | None, shifts: Shifts) -> Shifts:
    if ids is None:
        return shifts
    kept = torch.isin(shifts.ids, ids)
    offsets, listed = keeping(kept, shifts.offsets, shifts.ids)
    return Shifts(offsets, torch.searchsorted(ids, listed), shifts.values[kept])
