"""The training facts behind a candidate's evidence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.evidence.overlaps import overlap_evidence, sightings
from rhkh_ext.evidence.paths import walk
from rhkh_ext.evidence.peers import votes
from rhkh_ext.graph.queries import Queries

Support = Iterator[tuple[int, int]]  # candidates with a fact each, the strongest first


class Explanation(NamedTuple):
    evidence: float  # this much of the score; the rest is the model's
    fact_count: int  # facts found that tie the candidate to the query
    facts: list[list[str]]  # the strongest of them, each as its relation and entities


def explain(
    evidence: Evidence, vocabulary: Vocabulary, query: Facts, candidates: list[int], most: int
) -> Iterator[Explanation]:
    """The source that adds most to a candidate's score lists its facts first."""
    questions = Queries.of(query, evidence.graph)
    supports: list[defaultdict[int, list[int]]] = []
    for beta, source in zip(evidence.betas, (_overlaps, _paths, _peers), strict=True):
        if beta:
            supports.append(defaultdict(list))
            for candidate, fact in source(evidence, questions):
                supports[-1][candidate].append(fact)
    _, ids, values = evidence.shifts_by_source(questions)
    shifts_of = dict(zip(ids.tolist(), values.tolist(), strict=True))
    for candidate in candidates:
        shifts = shifts_of.get(candidate, [0.0] * len(supports))
        ranked = sorted(zip(shifts, supports, strict=True), key=lambda pair: -pair[0])
        facts = list(dict.fromkeys(fact for _, support in ranked for fact in support[candidate]))
        named = [_named(evidence.graph.facts, fact, vocabulary) for fact in facts[:most]]
        yield Explanation(sum(shifts), len(facts), named)


def _overlaps(evidence: Evidence, questions: Queries) -> Support:
    """Facts go by their pattern's weight, then by how many entities they share with the query."""
    found = overlap_evidence(evidence.index, questions)
    weights = evidence.weights[evidence.rows(questions, found)].sum(1)[:, 0]
    weight_of = dict(zip(found.keys.tolist(), weights.tolist(), strict=True))
    seen = torch.stack(sightings(evidence.index, questions), 1).tolist()
    ranked = sorted(
        (-known, -weight_of[key], -shared, fact, entity)
        for _, entity, key, _, shared, known, fact in seen
        if fact >= 0
    )
    return ((entity, fact) for *_, fact, entity in ranked)


def _paths(evidence: Evidence, questions: Queries) -> Support:
    """For each link in a candidate's favour, one chain of facts, from the query outwards."""
    chains: list[list[int]] = []
    ranked: list[tuple[float, int, list[int]]] = []
    for hop, ends in enumerate(walk(evidence.index, questions, evidence.hops)):
        steps = zip(ends.parents.tolist(), ends.facts.tolist(), strict=True)
        chains = [[*(chains[parent] if hop else ()), fact] for parent, fact in steps]
        if hop:
            terms = evidence.path_terms(ends.keys, ends.strengths)
            ranked += zip((-terms).tolist(), ends.entities.tolist(), chains, strict=True)
    return ((entity, fact) for cost, entity, chain in sorted(ranked) if cost < 0 for fact in chain)


def _peers(evidence: Evidence, questions: Queries) -> Support:
    """The facts in which a candidate answers one of the query's peers."""
    places, graph = votes(evidence.answers, questions).places, evidence.graph
    return zip(graph.entities[places].tolist(), graph.owners[places].tolist(), strict=True)


def _named(facts: Facts, fact: int, vocabulary: Vocabulary) -> list[str]:
    entities = facts.entities[facts.offsets[fact] : facts.offsets[fact + 1]]
    return [
        vocabulary.relations[facts.relations[fact]],
        *(vocabulary.entities[e] for e in entities),
    ]
