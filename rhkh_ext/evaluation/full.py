"""Full scoring: queries whose candidates sit inside the scorer, a slot at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts
from rhkh_ext.data.hashing import fact_hashes
from rhkh_ext.evaluation.queries import Group, among
from rhkh_ext.evaluation.sweep import Sweep
from rhkh_ext.graph.batch import Batch, FactTable
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.queries import query_places
from rhkh_ext.models.base import Model
from rhkh_ext.nn import OpenFacts
from rhkh_ext.ops.nconve_scores_bound import RoughScorer
from rhkh_ext.ops.rank import rank_scores
from rhkh_ext.ops.target_scores import Exclusions, check_finite
from rhkh_ext.ops.topk import topk_scores

MAX_SCORES = 1 << 25  # held at once, unless one query has more candidates
MAX_POSITIONS = 1 << 14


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

    def __getitem__(self, rows: slice) -> FullQueries:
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
        sweep = Sweep(self.open_facts)
        scores = sweep.exact_near(answers, self.rough) if self.rough else sweep.exact()
        return rank_scores(scores, answers, *exclude or ())

    def topk(
        self, k: int, exclude: Exclusions | None, ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return topk_scores(Sweep(self.open_facts, ids).exact(), k, *among(ids, exclude) or ())

    def log_probabilities(self, answers: Tensor) -> Tensor:
        scores = Sweep(self.open_facts).exact()
        check_finite("log_probabilities", ~scores.isfinite())
        return scores.log_softmax(1).gather(1, answers.clamp(min=0)[:, None])[:, 0] * (answers >= 0)

    def scores_of(self, ids: Tensor) -> Tensor:
        return self.open_facts.scores_of(ids)


def full_groups(
    model: Model, graph: Hypergraph, table: Tensor, facts: Facts, rough: RoughScorer | None
) -> Iterator[Group]:
    stored, asked = FactTable(facts, graph), query_places(facts)
    owners = facts.owners[asked]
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
