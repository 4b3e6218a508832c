"""Target scoring: queries whose scores are linear in the candidate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.evaluation.queries import Group, among
from rhkh_ext.graph.batch import FactTable
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models.base import Model, Targets
from rhkh_ext.ops.backend import has_kernels, send
from rhkh_ext.ops.survey import Survey
from rhkh_ext.ops.target_scores import Exclusions, Shifts


@dataclass
class TargetQueries:
    targets: Targets

    def __getitem__(self, rows: slice | Tensor) -> TargetQueries:
        return TargetQueries(self.targets._replace(queries=self.targets.queries[rows]))

    def rank(self, answers: Tensor, exclude: Exclusions | None) -> tuple[Tensor, Tensor]:
        _, queries, table, bias = self.targets
        return ops.rank(queries, table, answers, bias=bias, exclude=exclude)

    def topk(
        self,
        k: int,
        exclude: Exclusions | None,
        ids: Tensor | None = None,
        shifts: Shifts | None = None,
    ) -> tuple[Tensor, Tensor]:
        _, queries, table, bias = self.targets
        if ids is not None:
            table, bias = table[ids], None if bias is None else bias[ids]
        exclude, shifts = among(ids, exclude), among(ids, shifts)
        return ops.topk(queries, table, k, bias=bias, exclude=exclude, shifts=shifts)

    def survey(
        self,
        answers: Tensor,
        counts: Tensor,
        k: int,
        exclude: Exclusions | None,
        shifts: Shifts | None,
        skip: Exclusions | None,
    ) -> Survey:
        _, queries, table, bias = self.targets
        return ops.survey(
            queries,
            table,
            answers,
            k,
            counts=counts,
            bias=bias,
            exclude=exclude,
            shifts=shifts,
            skip=skip,
            to_cpu=True,
        )


def target_groups(
    model: Model, graph: Hypergraph, table: Tensor, facts: Facts, places: Ids
) -> Iterator[Group]:
    """Makes queries of the positions `places`, for a block of facts at a time.

    Our CPU kernels give a row the same result in any batch. Torch's products do so only at a
    fixed shape, so everywhere else each block is padded to one.
    """
    device, stored = table.device, FactTable(facts, graph)
    padded = not (device.type == "cpu" and has_kernels(device, table.dtype))
    is_sparse = len(places) < len(facts.entities) and not padded
    size = max(8192 if device.type == "cuda" or is_sparse else 2048, facts.arities.max(initial=0))
    end = 0
    while True:
        # A block starts at the next query's fact, so that none is without queries.
        done = int(np.searchsorted(places, facts.offsets[end]))
        first = int(np.searchsorted(facts.offsets, places[done], "right")) - 1 if len(places) else 0
        end = int(np.searchsorted(facts.offsets, facts.offsets[first] + size, "right")) - 1
        start, stop = facts.offsets[[first, end]].tolist()
        ids = torch.arange(first, end, device=device)
        batch = stored.batch(ids, int(size) if padded else stop - start, padded=padded)
        numbers = torch.arange(*np.searchsorted(places, [start, stop]).tolist())
        asked = torch.from_numpy(places[numbers.numpy()] - start)
        if padded:  # every position is computed, and those that are no query get the number -1
            numbers = torch.full((size,), -1).index_copy_(0, asked, numbers)
        elif is_sparse:
            batch = batch._replace(asked=asked)
        for targets in model.targets(table, batch._replace(ids=None)):
            own = numbers[targets.rows if isinstance(targets.rows, slice) else targets.rows.cpu()]
            kept = torch.nonzero(own >= 0)[:, 0]
            queries = TargetQueries(targets)
            yield Group(own[kept], queries[send(kept, device)] if padded else queries)
        if len(places) == 0 or places[-1] < stop:
            return
