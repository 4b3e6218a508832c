"""Full scoring runs the whole scorer on each candidate's fact, one slot at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.data.hashing import fact_hashes
from rhkh_ext.evaluation.queries import Group, among
from rhkh_ext.evaluation.sweep import Sweep
from rhkh_ext.graph.batch import Batch, FactTable
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models.base import Model
from rhkh_ext.nn import OpenFacts
from rhkh_ext.ops.nconve_scores_bound import RoughScorer
from rhkh_ext.ops.rank import rank_scores
from rhkh_ext.ops.survey import Survey, survey_scores
from rhkh_ext.ops.target_scores import Exclusions, Shifts, shifted
from rhkh_ext.ops.topk import topk_scores

MAX_SCORES = 1 << 25  # how many scores are held at once, unless one query needs more
MAX_POSITIONS = 1 << 14
LISTED_CHUNK = 1 << 15


@dataclasses.dataclass
class FullQueries:
    """The queries at one position of some facts that have the same relation and roles."""

    model: Model
    table: Tensor
    rough: RoughScorer | None  # lets `rank` use bf16 products
    stored: FactTable
    facts: Tensor
    arity: int
    position: int

    def __getitem__(self, rows: slice | Tensor) -> FullQueries:
        return dataclasses.replace(self, facts=self.facts[rows])

    @cached_property
    def batch(self) -> Batch:
        batch = self.stored.batch(self.facts, len(self.facts) * self.arity, padded=False)
        return batch._replace(asked=batch.offsets[:-1] + self.position, ids=None)

    @cached_property
    def open_facts(self) -> OpenFacts:
        open_facts = self.model.open_facts(self.table, self.batch)
        assert open_facts is not None
        return open_facts

    def rank(self, answers: Tensor, exclude: Exclusions | None) -> tuple[Tensor, Tensor]:
        return rank_scores(self._scores_for(answers, self.rough), answers, *exclude or ())

    def topk(
        self,
        k: int,
        exclude: Exclusions | None,
        ids: Tensor | None = None,
        shifts: Shifts | None = None,
    ) -> tuple[Tensor, Tensor]:
        scores = shifted(Sweep(self.open_facts, ids).exact(), among(ids, shifts))
        return topk_scores(scores, k, *among(ids, exclude) or ())

    def survey(
        self,
        answers: Tensor,
        counts: Tensor,
        k: int,
        exclude: Exclusions | None,
        shifts: Shifts | None,
        skip: Exclusions | None,
    ) -> Survey:
        scores = self._scores_for(answers, self.rough if k == 0 and shifts is None else None)
        lists = torch.arange(len(answers) + 1, device=answers.device), answers
        return survey_scores(scores, lists, k, exclude, shifts, skip)

    def _scores_for(self, answers: Tensor, rough: RoughScorer | None) -> Tensor:
        sweep = Sweep(self.open_facts)
        return sweep.exact_near(answers, rough) if rough else sweep.exact()

    def scores_of(self, lists: Tensor) -> Tensor:
        """Scores a list of candidates for each query. An id of -1 is scored as entity 0."""
        step = max(1, LISTED_CHUNK // max(len(lists), 1))
        return torch.cat(
            [self.open_facts.scores_of(ids) for ids in lists.clamp(min=0).split(step, 1)], 1
        )


def full_groups(
    model: Model,
    graph: Hypergraph,
    table: Tensor,
    facts: Facts,
    asked: Ids,
    rough: RoughScorer | None,
) -> Iterator[Group]:
    stored, owners = FactTable(facts, graph), facts.owners[asked]
    # Queries go together if their facts have the same slots in the same order.
    layouts = fact_hashes(Facts(facts.relations, facts.offsets, graph.slots_of(facts)))
    kinds = layouts[owners] + facts.positions[asked].astype(np.uint64)
    by_kind = np.argsort(kinds, kind="stable")
    for numbers in np.split(by_kind, np.flatnonzero(np.diff(kinds[by_kind])) + 1):
        start, end = facts.offsets[owners[numbers[0]] :][:2]
        arity, position = int(end - start), int(asked[numbers[0]] - start)
        # In this order, queries that share contexts mostly fall into the same block.
        others = facts.offsets[owners[numbers], None] + np.delete(np.arange(arity), position)
        numbers = numbers[np.lexsort(facts.entities[others].T)]
        size = max(1, min(MAX_SCORES // len(table), MAX_POSITIONS // arity))
        for block in np.array_split(numbers, -(-len(numbers) // size)):
            ids = torch.tensor(owners[block], device=table.device)
            queries = FullQueries(model, table, rough, stored, ids, arity, position)
            yield Group(torch.tensor(block), queries)
