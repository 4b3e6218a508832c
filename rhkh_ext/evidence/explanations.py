"""What speaks for and against a candidate, and how much each part adds to its score."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.data.facts import Ids
from rhkh_ext.data.spelling import spell
from rhkh_ext.evaluation import Ranker
from rhkh_ext.evidence.overlaps import Overlaps
from rhkh_ext.evidence.paths import Paths
from rhkh_ext.evidence.ranker import EvidenceRanker
from rhkh_ext.evidence.source import Reason, empty_table
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import Queries

Spelt = list[str | None]  # a fact, as its relation and entities

TYPICAL = 16  # the median correction of this many best candidates counts as shared by all


class Argument(NamedTuple):
    source: str
    adds: float  # to the candidate's score
    text: str
    facts: list[Spelt]  # the training facts that it names


class Explanation(NamedTuple):
    evidence: float  # this much of the score is evidence, and the rest is the model's
    fact_count: int  # how many facts are in the candidate's favour; 0 if more speaks against it
    facts: list[Spelt]  # the strongest of them
    model_score: float
    parts: dict[str, float]  # what each source and the combiner add; their sum is `evidence`
    supporting: list[Argument]  # the strongest first
    opposing: list[Argument]

    def to_json(self) -> dict[str, Any]:
        sides = {"supporting": self.supporting, "opposing": self.opposing}
        return self._asdict() | {k: [a._asdict() for a in side] for k, side in sides.items()}

    def lines(self) -> list[str]:
        parts = "".join(f", {k} {adds:+.2f}" for k, adds in self.parts.items() if abs(adds) > 0.005)
        sides = ("for", self.supporting), ("against", self.opposing)
        return [
            f"model {self.model_score:.2f}{parts}",
            *(f"{label} {a.adds:+.2f}: {a.text}" for label, side in sides for a in side),
        ]


@dataclass(frozen=True)
class Explainer:
    """Without evidence, the facts that share most with the query are listed, and add nothing."""

    ranker: Ranker
    indexes: Indexes
    vocabulary: Vocabulary
    most: int = 3  # facts and arguments of each side

    def __call__(self, query: Facts, candidates: list[int]) -> list[Explanation]:
        if not candidates:
            return []
        evidence = self.ranker.evidence if isinstance(self.ranker, EvidenceRanker) else None
        sources = evidence.sources if evidence else [Overlaps([empty_table(1)] * 2, {})]
        betas = [0.0]
        if isinstance(self.ranker, EvidenceRanker):
            betas = self.ranker.betas_for(query).tolist()
        asked = Queries.of(query, self.indexes.graph)
        best = self.ranker.topk(query, TYPICAL, self.indexes.answers).ids[0] if evidence else None
        typical = [] if best is None else best[best >= 0].tolist()
        found: dict[int, list[tuple[str, Reason]]] = {i: [] for i in candidates + typical}
        for source, beta in zip(sources, betas, strict=True):
            for reason in source.reasons(self.indexes, asked) if beta or not evidence else ():
                if reason.candidate in found:
                    weighted = reason._replace(term=beta * reason.term)
                    found[reason.candidate].append((source.name, weighted))
        final, alone = (
            self._scores(r, query, list(found)) for r in (self.ranker, self.ranker.alone)
        )
        names = [source.name for source in sources] if evidence else []
        corrections = [final[i] - alone[i] - sum(r.term for _, r in found[i]) for i in typical]
        shared = statistics.median(corrections or [0.0])
        return [
            self._explanation(asked, found[i], names, final[i], alone[i], shared)
            for i in candidates
        ]

    def _scores(self, ranker: Ranker, query: Facts, ids: list[int]) -> dict[int, float]:
        best = ranker.topk(query, len(ids), candidates=torch.tensor(ids), include_known=True)
        return dict(zip(best.ids[0].tolist(), best.scores[0].tolist(), strict=True))

    def _explanation(
        self,
        asked: Queries,
        reasons: list[tuple[str, Reason]],
        sources: list[str],
        score: float,
        model_score: float,
        shared: float,
    ) -> Explanation:
        parts = {name: sum(r.term for own, r in reasons if own == name) + 0.0 for name in sources}
        total = sum(parts.values())
        if sources:
            correction = score - model_score - total
            shared *= abs(correction) > 1e-3  # a candidate outside the shortlist gets nothing
            parts |= {"combiner": correction - shared, "shortlist": shared}
        merged: dict[tuple[Any, ...], list[tuple[str, Reason]]] = defaultdict(list)
        for name, reason in reasons:
            merged[name, reason.given, *reason.facts].append((name, reason))
        ranked = [
            (same[0][0], same[0][1]._replace(term=sum(reason.term for _, reason in same)))
            for same in merged.values()
        ]
        ranked.sort(key=lambda item: -item[1].term)
        # In a table, a similar row's negative term only keeps a column from counting twice.
        if self.indexes.graph.is_wide_table:
            ranked = [(name, r) for name, r in ranked if r.term >= 0 or r.given >= 0]
        supporting = [item for item in ranked if item[1].term >= 0]
        opposing = [item for item in reversed(ranked) if item[1].term < -0.005]
        ids = [*dict.fromkeys(fact for _, r in supporting for fact in r.facts if total >= 0)]
        supporting = [item for item in supporting if item[1].term > 0.005 or not sources]
        sides = (
            [self._argument(asked, *item) for item in _varied(side, self.most)]
            for side in (supporting, opposing)
        )
        facts = self._spelt(ids[: self.most])[1]
        return Explanation(score - model_score, len(ids), facts, model_score, parts, *sides)

    def _argument(self, asked: Queries, source: str, reason: Reason) -> Argument:
        texts, facts = self._spelt(reason.facts[: None if source == Paths.name else self.most])
        if self.indexes.graph.is_wide_table:  # only the query's own columns and entities matter
            rows = self.indexes.graph.facts[np.array(reason.facts[:1], np.int64)]
            is_shown = np.isin(rows.roles, asked.roles) | np.isin(rows.entities, asked.entities)
            texts = [r.text(labelled=True) for r in spell(rows.keeping(is_shown), self.vocabulary)]
        if reason.given >= 0:
            text = self._tally(asked, reason)
        elif source == Paths.name:
            text = f"chains such as {self._chain(asked, reason)}"
        elif len(reason.facts) > 1:
            text = f"{len(reason.facts):,} facts such as {texts[0]}"
        elif texts:
            text = texts[0]
        else:
            is_given = reason.candidate in asked.entities
            text = "the query already holds this entity" if is_given else f"its facts' {source}"
        return Argument(source, reason.term, text, facts)

    def _chain(self, asked: Queries, reason: Reason) -> str:
        """Of a long fact, this shows only the entities that can tie the chain together."""
        chain = self.indexes.graph.facts[np.array(reason.facts)]
        ids, counts = np.unique(chain.entities, return_counts=True)
        ties = [*ids[counts > 1], *asked.entities.tolist(), reason.candidate]
        if not self.vocabulary.qualifiers:
            chain = chain.keeping(np.isin(chain.entities, ties) | (chain.arities[chain.owners] < 5))
        return " and ".join(fact.text() for fact in spell(chain, self.vocabulary))

    def _tally(self, asked: Queries, reason: Reason) -> str:
        """Counts the answers among the facts that have the given entity and the open role."""
        graph, (keys, owners) = self.indexes.graph, self.indexes.derived(_sorted_positions)
        entity, slot = int(asked.entities[reason.given]), int(asked.slots[0])
        key = int(asked.pair_slots[reason.given]) << 32 | entity
        facts = graph.facts[np.unique(owners[slice(*np.searchsorted(keys, [key, key + 1]))])]
        is_open = graph.slots_of(facts) == slot
        marks = is_open & (facts.entities == reason.candidate), is_open
        right, total = (len(np.unique(facts.owners[mark])) for mark in marks)
        relation = int(graph.slot_relations[asked.pair_slots[0]])
        role = self.vocabulary.role_name(relation, int(asked.roles[reason.given]))
        name = self.vocabulary.cells[entity]
        if not len(facts):
            return f"no fact has {role}={name}, so this goes by the facts with any {role}"
        return f"{right:,} of the {total:,} facts with {role}={name} have this answer"

    def _spelt(self, ids: list[int]) -> tuple[list[str], list[Spelt]]:
        named = list(spell(self.indexes.graph.facts[np.array(ids, np.int64)], self.vocabulary))
        return [fact.text() for fact in named], [[fact.relation, *fact.cells] for fact in named]


def _varied(reasons: list[tuple[str, Reason]], most: int) -> list[tuple[str, Reason]]:
    """Takes each source's first reason before any source's second, and keeps their order."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    turns = [next(counters[source]) for source, _ in reasons]
    return [reasons[i] for i in sorted(np.argsort(turns, kind="stable")[:most])]


def _sorted_positions(indexes: Indexes) -> tuple[Ids, Ids]:
    """Sorts the graph's positions by slot and entity, and gives each one's fact."""
    graph = indexes.graph
    keys, order = (graph.slots << 32 | graph.entities).cpu().sort()
    return keys.numpy(), graph.owners.cpu()[order].numpy()
