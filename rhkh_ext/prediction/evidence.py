"""The training facts behind a candidate's overlap evidence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch

from rhkh_ext import ops
from rhkh_ext.batch import Batch
from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.models.evidence import Evidence
from rhkh_ext.ops.overlap_evidence import Questions, sightings


class Explanation(NamedTuple):
    evidence: float  # this much of the score; the rest is the model's
    fact_count: int  # facts found that hold the candidate and one of the query's entities
    facts: list[list[str]]  # the strongest of them, each as its relation and entities


def explain(
    evidence: Evidence, vocabulary: Vocabulary, query: Facts, candidates: list[int], most: int
) -> Iterator[Explanation]:
    """Facts go by their pattern's weight, then by how many entities they share with the query."""
    questions = Questions.of(Batch.of(query, evidence.graph))
    found = ops.overlap_evidence(evidence.index, questions)
    weights = evidence.weights[evidence.rows(questions, found)].sum(1)[:, 0]
    weight_of = dict(zip(found.keys.tolist(), weights.tolist(), strict=True))
    _, ids, values = evidence.shifts(questions)
    shift_of = dict(zip(ids.tolist(), values.tolist(), strict=True))

    ranked: dict[int, list[tuple[int, float, int, int]]] = {}
    seen = sightings(evidence.index, questions)
    for _, entity, key, _, shared, known, fact in torch.stack(seen, 1).tolist():
        if fact >= 0:
            ranked.setdefault(entity, []).append((-known, -weight_of[key], -shared, fact))
    for candidate in candidates:
        facts = list(dict.fromkeys(fact for *_, fact in sorted(ranked.get(candidate, []))))
        named = [_named(evidence.graph.facts, fact, vocabulary) for fact in facts[:most]]
        yield Explanation(shift_of.get(candidate, 0.0), len(facts), named)


def _named(facts: Facts, fact: int, vocabulary: Vocabulary) -> list[str]:
    entities = facts.entities[facts.offsets[fact] : facts.offsets[fact + 1]]
    return [
        vocabulary.relations[facts.relations[fact]],
        *(vocabulary.entities[e] for e in entities),
    ]
