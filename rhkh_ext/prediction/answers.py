"""Decides what to answer: the best new entities, and the known one if a role takes only one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.data.facts import Ids
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import Queries, query_places
from rhkh_ext.ops.target_scores import Exclusions

# A role takes one answer if at least this share of its training queries have just one.
ONE_ANSWER_SHARE = 0.9


class _Pair(NamedTuple):
    entity: str
    score: float  # higher is better; it orders the candidates of one query


class Prediction(_Pair):
    """It unpacks as `(entity, score)`."""

    probability: float  # that this is the missing answer
    known: bool  # whether it completes a fact that the run has

    def __new__(
        cls, entity: str, score: float, probability: float = 0, known: bool = False
    ) -> Self:
        prediction = super().__new__(cls, entity, score)
        prediction.probability, prediction.known = probability, known
        return prediction

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | vars(self)

    def __repr__(self) -> str:
        return f"Prediction({', '.join(f'{k}={v!r}' for k, v in self._asdict().items())})"


class Predictions(list[Any]):
    """One query's predictions of entities, or of relations, best first."""

    def __init__(
        self,
        predictions: Iterable[Any],
        known: list[str],
        unseen: list[str],
        nearest: dict[str, str] | None = None,
    ) -> None:
        super().__init__(predictions)
        self.known = known  # all the answers that the run already has
        self.unseen = unseen  # the query's names that are in no training fact
        self.nearest = nearest or {}  # for each unseen date or number, the nearest one in train

    @property
    def guessed(self) -> list[str]:
        """The unseen names that no near value makes up for."""
        return [name for name in self.unseen if name not in self.nearest]


class Answers(NamedTuple):
    """Each query's predictions, `(queries, top)`. A row that runs out ends in the id -1."""

    ids: Ids
    scores: np.ndarray
    probabilities: np.ndarray
    is_known: np.ndarray
    known_counts: Ids  # (queries,)
    known: Exclusions  # each query's known answers, up to a limit
    unseen: dict[int, list[str]]  # by query, for those that have any

    def known_names(self, query: int, vocabulary: Vocabulary) -> list[str]:
        offsets, ids = (part.numpy() for part in self.known)
        return sorted({vocabulary.cells[i] for i in ids[offsets[query] : offsets[query + 1]]})


@dataclass(frozen=True)
class Answerer:
    """`include_known` is True to list known answers by their scores, and False to list none.

    With None, a known answer is listed only if its role takes one answer, and then it comes first.
    """

    ranker: Ranker
    indexes: Indexes
    known: KnownAnswers
    vocabulary: Vocabulary
    top: int
    include_known: bool | None

    def __call__(self, queries: Facts, candidates: Tensor | None, max_known: int | None) -> Answers:
        asked, places = Queries.of(queries, self.ranker.graph), query_places(queries)
        counts = self.known.counts(self.known.find(asked.keys))
        lists = self.known.answers(asked.keys, max_known)
        sole, share = self._sole_answers(asked, counts, lists, candidates)

        entities = queries.entities.copy()
        entities[places] = sole.numpy()
        scores, ids, chances, sole_scores = self.ranker.topk(
            replace(queries, entities=entities),
            self.top,
            self.known,
            candidates=candidates,
            include_known=bool(self.include_known),
            places=places,
        )
        is_known = self.known.contains(asked.keys, ids)

        # The sole answer goes to the front, with a score that keeps the row in order.
        has_sole = sole[:, None] >= 0
        is_kept = torch.cat([has_sole, ~(has_sole & (ids == sole[:, None]))], 1)
        order = (~is_kept).byte().argsort(dim=1, stable=True)[:, : ids.shape[1]]
        columns = (
            (sole, ids),
            (sole_scores.maximum(scores[:, 0]), scores),
            (share, chances * (1 - share[:, None])),
            (has_sole[:, 0], is_known),
        )
        found = [torch.cat([a[:, None], b], 1).gather(1, order).numpy() for a, b in columns]
        unseen = unseen_names(self.indexes, self.vocabulary, queries)
        return Answers._make([*found, counts.numpy(), lists, unseen])

    def _sole_answers(
        self, asked: Queries, counts: Tensor, lists: Exclusions, candidates: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Gives the known answer and its probability if the role takes one answer, or else -1."""
        total, single = (by_slot[asked.slots].float() for by_slot in self.indexes.queries_by_slot)
        offsets, ids = lists
        padded = torch.nn.functional.pad(ids, (0, 1))
        # A fact that a benchmark has in two splits gives its answer twice.
        first, last = padded[offsets[:-1]], padded[offsets[1:] - 1]
        is_sole = (counts > 0) & (counts <= 3) & (first == last)
        is_sole &= (total > 0) & (single >= ONE_ANSWER_SHARE * total)
        is_sole &= self.include_known is not False
        if candidates is not None:
            is_sole &= torch.isin(first, candidates)
        return first.where(is_sole, -1), ((single + 1) / (total + 1.05)).where(is_sole, 0)


def unseen_names(indexes: Indexes, names: Vocabulary, queries: Facts) -> dict[int, list[str]]:
    """Lists, by query, the names that are in no fact of the graph."""
    graph = indexes.graph
    found: dict[int, list[str]] = {}
    has_facts = np.add.reduceat(indexes.roles.sizes.numpy(), graph.slot_starts[:-1]) > 0
    for query in np.flatnonzero(~has_facts[queries.relations]).tolist():
        found[query] = [names.relations[queries.relations[query]]]
    qualifiers = graph.slot_qualifiers.cpu().numpy()
    if len(lacking := np.setdiff1d(qualifiers, [-1, *qualifiers[indexes.roles.sizes.numpy() > 0]])):
        own = qualifiers[graph.slots_of(queries)]
        for place in np.flatnonzero(np.isin(own, lacking)).tolist():
            listed = found.setdefault(int(queries.owners[place]), [])
            listed += {names.qualifiers[own[place]]} - set(listed)
    is_unseen = (indexes.degrees.numpy()[queries.entities] == 0) & (queries.entities >= 0)
    for query, entity in zip(
        queries.owners[is_unseen].tolist(), queries.entities[is_unseen], strict=True
    ):
        if names.cells[entity] not in found.setdefault(query, []):
            found[query].append(names.cells[entity])
    return found
