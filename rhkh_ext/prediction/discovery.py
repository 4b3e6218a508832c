"""A relation's likeliest new facts, without trying every combination.

The queries that are likely to lack most answers propose their best new ones. The best of those
facts are then judged from every position.
"""

from __future__ import annotations

import numpy as np
import torch

from rhkh_ext.data import Facts
from rhkh_ext.data.hashing import absent_from, distinct, first_occurrences
from rhkh_ext.data.spelling import canonical
from rhkh_ext.prediction.judge import mean_by_fact
from rhkh_ext.prediction.listing import Listing
from rhkh_ext.prediction.relations import Relations, under_rivals

QUERIES, ANSWERS = 4096, 16  # how many queries propose, and how many answers each; at least
JUDGED, SPARE = 2048, 4  # this many facts are judged, or this multiple of the number wanted


def discover(relations: Relations, relation: int, top: int) -> Listing:
    judge, names = relations.judge, relations.judge.indexes.graph.vocabulary
    assert names is not None
    facts = distinct(canonical(_proposals(relations, relation, top), names))
    facts = absent_from(known := judge.known.facts, facts)
    rivals, owners = under_rivals(judge.indexes, facts)
    is_known = first_occurrences(Facts.concatenate([known, rivals]))[len(known) :] < len(known)
    facts = facts[~np.isin(np.arange(len(facts)), owners[is_known])][: max(JUDGED, SPARE * top)]
    scores = np.zeros(0, np.float32)
    if len(facts):
        asked, logs, _, others = judge.positions(facts)
        rates = mean_by_fact(facts, logs + judge.missing(asked.slots, others).log())
        scores = (rates + relations.among_rivals(facts)[0]).float().numpy()
    return Listing(names, facts, {"score": scores}, np.argsort(-scores, kind="stable")[:top])


def _proposals(relations: Relations, relation: int, top: int) -> Facts:
    """Gives facts that differ from one of the graph's in one entity, the likeliest first."""
    judge, graph = relations.judge, relations.judge.indexes.graph
    index, roles = judge.indexes.answers, judge.indexes.roles
    places = index.places[index.offsets[:-1]]  # one position for each distinct query
    slots = graph.slots.cpu()[places]
    missing = judge.missing(slots, index.offsets.diff())
    own = torch.nonzero(graph.slot_relations[slots] == relation)[:, 0]
    own = own[missing[own].argsort(descending=True, stable=True)[: max(QUERIES, SPARE * top)]]
    offsets, entities, _ = roles.by_slot
    found, rates = [Facts.empty()], [torch.zeros(0, dtype=torch.float64)]
    for slot in slots[own].unique().tolist():
        chosen = own[slots[own] == slot]
        at, owners = places[chosen].numpy(), graph.owners.cpu()[places[chosen]].numpy()
        queries = graph.facts[owners]
        queries.entities[queries.offsets[:-1] + at - graph.facts.offsets[owners]] = -1
        best = judge.ranker.topk(
            queries,
            max(ANSWERS, SPARE**2 * top // len(own)),
            judge.known,
            candidates=entities[offsets[slot] : offsets[slot + 1]],
        )
        rows, ranks = torch.nonzero(best.ids >= 0, as_tuple=True)
        facts = queries[rows.numpy()]
        answers = best.ids[rows, ranks].numpy()
        # An entity may occur twice in a fact only if the role has seen that happen.
        is_new = np.full(len(facts), True)
        is_new[facts.owners[facts.entities == answers[facts.owners]]] = bool(roles.repeats[slot])
        facts.entities[facts.entities < 0] = answers
        found.append(facts[is_new])
        rates.append((best.probabilities[rows, ranks] * missing[chosen][rows])[is_new])
    return Facts.concatenate(found)[torch.cat(rates).argsort(descending=True, stable=True).numpy()]
