"""Answers queries about entities that the model was not trained on, from the graph alone.

The log of how often an entity fills the role takes the place of the model's score. That is the
prior which the sources' weights were fitted against, so their scores are added as they are.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.evaluation.chunks import Chunk, Copies
from rhkh_ext.evaluation.queries import Group, ScoredQueries, keeping
from rhkh_ext.evaluation.ranker import Ranker
from rhkh_ext.evaluation.target import TargetQueries
from rhkh_ext.evidence.combiner import Combiner
from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.evidence.links import Links
from rhkh_ext.evidence.network import FOLDS
from rhkh_ext.evidence.ranker import EvidenceRanker
from rhkh_ext.evidence.shortlist import Examples
from rhkh_ext.evidence.source import Source
from rhkh_ext.evidence.weights import spread_masses
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import expand_ranges, sums_by
from rhkh_ext.graph.queries import Queries, query_places
from rhkh_ext.hardware import CPU
from rhkh_ext.models.base import Targets
from rhkh_ext.ops.backend import send
from rhkh_ext.ops.survey import Standing, Survey
from rhkh_ext.ops.target_scores import Shifts

SLOTS_CHUNK = 16  # how many slots share one table of priors
ABSENT = 0.1  # an entity in no fact has this share of the prior of one that is only new to the role


class GraphRanker(EvidenceRanker):
    """It has no model, so it ranks only the chunks that are made from its `priors`."""

    def __init__(
        self,
        sources: Sequence[Source],
        combiner: Combiner | None,
        indexes: Indexes,
        device: torch.device = CPU,
    ) -> None:
        self.evidence = Evidence(list(sources), torch.ones(len(sources)).double(), combiner)
        self.indexes, self.graph, self._valid = indexes, indexes.graph, Facts.empty()
        self.table = torch.empty(self.graph.num_entities, 0, device=device)
        present = (indexes.degrees > 0).sum().clamp(min=1)
        self._floors = (spread_masses(indexes) / present).float()

    def priors(self, slots: Tensor) -> Iterator[tuple[Tensor, Targets]]:
        """Yields groups of the queries with these slots. A query's vector selects its slot."""
        offsets, entities, counts = self.indexes.roles.by_slot
        shares = torch.where(self.indexes.degrees > 0, 1, ABSENT).float()[:, None]
        for some in slots.unique().split(SLOTS_CHUNK) if len(slots) else ():
            table, floors = shares.log() + self._floors[some].log(), self._floors[some]
            items, columns = expand_ranges(offsets[some], offsets.diff()[some])
            table[entities[items], columns] = (counts[items] + floors[columns]).log()
            rows = torch.nonzero(torch.isin(slots, some))[:, 0]
            vectors, device = (slots[rows, None] == some).float(), self.table.device
            yield rows, Targets(slice(None), send(vectors, device), send(table, device), None)

    def own_examples(self, queries: Queries, length: int) -> Examples:
        """Gives the shortlists of the graph's own queries, which hide their facts."""
        parts, folds = [], torch.arange(queries.size) % FOLDS
        arguments = Copies.none(queries.size), self.indexes.answers
        for rows, targets in self.priors(queries.slots):
            chunks = self._chunks(Group(rows, TargetQueries(targets)), queries, *arguments)
            parts += [self.examples(chunk, length, folds) for chunk in chunks]
        return Examples.joined(parts)

    def _shifts(self, queries: Queries, links: Sequence[Links]) -> Shifts:
        """A hidden fact must not count towards its answer's prior."""
        shifts, hides = super()._shifts(queries, links), queries.hidden >= 0
        if not hides.any():
            return shifts
        answers, floors = queries.answers.clamp(min=0), self._floors[queries.slots]
        counts = self.indexes.roles.count(answers, queries.slots)
        less = ((counts - hides.long()).clamp(min=0) + floors).log() - (counts + floors).log()
        return _with_shift(shifts, answers, less)


def _with_shift(shifts: Shifts, ids: Tensor, values: Tensor) -> Shifts:
    """Adds one more shift to each query's list."""
    owners = shifts.owners
    is_same = shifts.ids == ids[owners]
    values = values + sums_by(owners[is_same], shifts.values[is_same], len(ids))
    offsets, *columns = (part.numpy() for part in keeping(~is_same, *shifts))
    joined = (np.insert(a, offsets[1:], b) for a, b in zip(columns, (ids, values), strict=True))
    return Shifts(*map(torch.from_numpy, (offsets + np.arange(len(offsets)), *joined)))


@dataclass
class _PriorQueries(TargetQueries):
    """They keep the model's scores, which an evaluation reports beside the final ones."""

    own: ScoredQueries

    def __getitem__(self, rows: slice | Tensor) -> _PriorQueries:
        return _PriorQueries(super().__getitem__(rows).targets, self.own[rows])


class InductiveRanker(EvidenceRanker):
    """Hands a query to a `GraphRanker` if none of its given entities is `trained`.

    With even one that is, the model and its combiner give better answers.
    """

    def __init__(
        self, plain: Ranker, evidence: Evidence, indexes: Indexes, valid: Facts, trained: Tensor
    ) -> None:
        super().__init__(plain, evidence, indexes, valid)
        self._trained = trained

    @cached_property
    def _graph_ranker(self) -> GraphRanker:
        sources, combiner = self.evidence.sources, self.evidence.graph_combiner
        return GraphRanker(sources, combiner, self.indexes, self.table.device)

    def betas_for(self, query: Facts) -> Tensor:
        is_handed = self._is_handed(self.graph.with_stand_ins(query), query_places(query)).all()
        return (self._graph_ranker if is_handed else self).evidence.betas

    def _is_handed(self, facts: Facts, places: Ids) -> Tensor:
        is_trained = self._trained.numpy()[facts.entities] & (facts.entities >= 0)
        counts = np.bincount(facts.owners[is_trained], minlength=len(facts))
        return torch.from_numpy(counts[facts.owners[places]] == is_trained[places])

    def _groups(self, facts: Facts, places: Ids, rounded: bool) -> Iterator[Group]:
        is_handed = self._is_handed(facts, places)
        slots = torch.from_numpy(self.graph.slots_of(facts)[places])
        for numbers, scored in super()._groups(facts, places, rounded):
            kept, handed = (torch.nonzero(is_handed[numbers] == side)[:, 0] for side in (0, 1))
            if not len(handed):
                yield Group(numbers, scored)
                continue
            if len(kept):
                yield Group(numbers[kept], scored[send(kept, self.table.device)])
            for rows, targets in self._graph_ranker.priors(slots[numbers[handed]]):
                own = scored[send(handed[rows], self.table.device)]
                yield Group(numbers[handed[rows]], _PriorQueries(targets, own))

    def _survey(self, chunk: Chunk, k: int) -> tuple[Survey, Shifts | None]:
        if not isinstance(chunk.scored, _PriorQueries):
            return super()._survey(chunk, k)
        found, shifts = self._graph_ranker._survey(chunk, k)
        own = chunk._replace(scored=chunk.scored.own).survey(0).plain
        plain = Standing(*own[:2], *(level.double() for level in own[2:]))
        return Survey.of(found.shifted, plain, found.scores, found.ids), shifts
