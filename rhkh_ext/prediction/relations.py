"""Which relation joins some entities, and which relations exclude each other.

A softmax over entities says nothing of how likely the relation itself is. By Bayes' rule, a fact's
chance is that of its query times that of its answer. The first is estimated from counts, and the
second is the ranker's. A few weights, fitted on valid, join their means over the positions.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.evaluation.metrics import MIN_FACTS
from rhkh_ext.evidence.regression import softmax_regression
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import expand_ranges, offsets_by, sums_by
from rhkh_ext.prediction.judge import Judge, graph_ids, log_sums_by, mean_by_fact

PRIOR = (1.0, 1.0, 0.0, 0.0)  # the weights of `inputs_of` that Bayes' rule gives
MAX_QUERIES = 10_000  # for fitting the weights
MAX_POSITIONS = 200_000  # of the facts in which exclusion is looked for
# Two relations exclude each other if they share at most this part of the facts that they would
# share by chance, and chance would give them enough to tell.
MAX_OVERLAP, MIN_EXPECTED = 0.25, 8
KNOWN_SHARE = 0.99  # the probability that is given to a known relation which excludes others


class RelationPrediction(NamedTuple):
    relation: str
    score: float  # higher is better
    probability: float  # that this is the one missing relation of these entities
    known: bool  # whether the run has this fact


@dataclass(frozen=True)
class Relations:
    judge: Judge
    weights: Callable[[], Tensor]  # they are fitted only once they are needed

    def scores(self, facts: Facts) -> Tensor:
        """Their softmax over the relations of the same entities is a probability."""
        return inputs_of(self.judge, facts) @ self.weights()

    def among_rivals(self, facts: Facts) -> tuple[Tensor, Ids]:
        """Gives each fact's log-probability among the relations that exclude its own, and the
        likeliest of all those. A relation that no other excludes has the log-probability 0."""
        rivals, owners = under_rivals(self.judge.indexes, facts)
        logs, best = torch.zeros(len(facts), dtype=torch.float64), facts.relations.copy()
        if len(rivals):
            rows = np.unique(owners)
            both, owners = Facts.concatenate([facts[rows], rivals]), np.concatenate([rows, owners])
            scores = self.scores(both)
            totals = log_sums_by(torch.from_numpy(owners), scores, len(facts))
            logs[rows] = scores[: len(rows)] - totals[rows]
            best[rows] = both.relations[best_of(owners, scores.numpy())]
        return logs, best


def best_of(groups: Ids, values: np.ndarray) -> Ids:
    """Says where each group's largest value is, for the groups in rising order."""
    order = np.lexsort((-values, groups))
    return order[np.diff(groups[order], prepend=-1) > 0]


def inputs_of(judge: Judge, facts: Facts) -> Tensor:
    """Gives the means of four logarithms: the answer's probability, the answers that its query
    lacks, the answer's share of its role, and the role's size."""
    asked, logs, _, others = judge.positions(facts)
    sizes = judge.indexes.roles.sizes[asked.slots].double() + 0.01
    counts = judge.missing(asked.slots, others), judge.shares(asked), sizes
    return torch.stack([mean_by_fact(facts, x) for x in (logs, *map(torch.log, counts))], 1)


def fit_weights(judge: Judge, valid: Facts) -> Tensor:
    """Fits a softmax over the relations of some valid facts. The judge must not know those."""
    kinds = judge.indexes.derived(_kinds)
    valid = valid[np.random.default_rng(0).permutation(len(valid))]
    sizes = np.bincount(kinds)[kinds[valid.relations]]
    costs = sizes * valid.arities * (sizes > 1) * _can_swap(judge.indexes, valid)
    chosen = valid[(costs > 0) & (costs.cumsum() <= MAX_QUERIES)]
    prior = torch.tensor(PRIOR, dtype=torch.float64)
    if len(valid) < MIN_FACTS or not len(chosen):
        return prior
    owners, relations = np.nonzero(kinds[chosen.relations, None] == kinds)
    facts = replace(chosen[owners], relations=relations)
    is_true = chosen.relations[owners] == relations
    is_kept = is_true | (graph_ids(judge.indexes, facts) < 0)
    owners = owners[is_kept]
    places = np.arange(len(owners)) - np.searchsorted(owners, owners)
    base = prior.new_full((len(chosen), places.max() + 1), -torch.inf)
    inputs = prior.new_zeros(*base.shape, len(prior))
    base[owners, places], inputs[owners, places] = 0, inputs_of(judge, facts[is_kept])
    return softmax_regression(base, inputs, torch.from_numpy(places[is_true[is_kept]]), prior, 3)


def under_rivals(indexes: Indexes, facts: Facts) -> tuple[Facts, Ids]:
    """Restates each fact under every relation that excludes its own, and says which fact it was."""
    offsets, rivals = indexes.derived(_exclusions)
    own = torch.from_numpy(facts.relations)
    lengths = offsets.diff()[own] * torch.from_numpy(_can_swap(indexes, facts))
    items, owners = expand_ranges(offsets[own], lengths)
    return replace(facts[owners.numpy()], relations=rivals[items].numpy()), owners.numpy()


def has_rivals(indexes: Indexes, facts: Facts) -> np.ndarray:
    return np.isin(np.arange(len(facts)), under_rivals(indexes, facts)[1])


def _can_swap(indexes: Indexes, facts: Facts) -> np.ndarray:
    """Each predicate numbers its qualifiers in its own way, so they cannot move to another."""
    return (facts.arities == 2) | (not indexes.graph.num_qualifiers)


def _kinds(indexes: Indexes) -> Ids:
    """Numbers the relations so that those with the same roles get the same number."""
    graph, kinds = indexes.graph, dict[object, int]()

    def roles_of(relation: int) -> object:
        if (names := graph.vocabulary) is None:
            return graph.arities[relation]
        if names.takes_qualifiers(relation):
            return "predicate"
        return tuple((r, names.role_prefix(relation, r)) for r in names.column_roles(relation))

    return np.array([kinds.setdefault(roles_of(r), len(kinds)) for r in range(graph.num_relations)])


def _exclusions(indexes: Indexes) -> tuple[Tensor, Tensor]:
    """Lists each relation's rivals. They draw on the same entities, yet share almost no fact."""
    graph, roles, kinds = indexes.graph, indexes.roles, torch.from_numpy(indexes.derived(_kinds))
    facts, count = graph.facts[:: 1 + len(graph.entities) // MAX_POSITIONS], graph.num_relations
    facts = facts[_can_swap(indexes, facts)]
    entities, owners, relations, arities, own_roles = map(
        torch.from_numpy,
        (facts.entities, facts.owners, facts.relations, facts.arities, facts.roles),
    )
    # Find the other relations in which each of a fact's entities has had the same role.
    items, places = expand_ranges(roles.offsets[entities], roles.offsets.diff()[entities])
    slots, own = roles.slots[items], relations[owners[places]]
    other = graph.slot_relations[slots]
    is_kept = (other != own) & (kinds[other] == kinds[own])
    is_kept &= graph.slot_positions.cpu()[slots] == own_roles[places]
    keys, which, found = (owners[places] * count + other)[is_kept].unique(
        return_inverse=True, return_counts=True
    )
    shares = (roles.counts[items].double() / roles.sizes[slots])[is_kept]
    is_whole = found == arities[keys // count]
    logs, keys = sums_by(which, shares.log(), len(keys))[is_whole], keys[is_whole]

    # Compare how often those facts exist with how often they would if entities were independent.
    sizes = torch.bincount(torch.from_numpy(graph.facts.relations), minlength=count)
    swapped = replace(facts[(keys // count).numpy()], relations=(keys % count).numpy())
    pairs, which = (relations[keys // count] * count + keys % count).unique(return_inverse=True)
    expected = sums_by(which, -torch.expm1(-sizes[keys % count] * logs.exp()), len(pairs))
    observed = sums_by(which, torch.from_numpy(graph_ids(indexes, swapped) >= 0).long(), len(pairs))
    pairs = pairs[(expected >= MIN_EXPECTED) & (observed <= MAX_OVERLAP * expected)]
    pairs = torch.cat([pairs, pairs % count * count + pairs // count]).unique()
    return offsets_by(pairs // count, count), pairs % count


def softmax_by(groups: Ids, scores: np.ndarray) -> np.ndarray:
    totals = log_sums_by(torch.from_numpy(groups), torch.from_numpy(scores), groups.max() + 1)
    return np.exp(scores - totals.numpy()[groups])


def rank_relations(
    relations: Relations, facts: Facts, is_known: np.ndarray, include_known: bool | None
) -> list[RelationPrediction]:
    """Ranks `facts`, which have the same entities. Known ones are treated as `Answerer` treats
    entities, and a relation that excludes others is like a role that takes one answer."""
    indexes, scores = relations.judge.indexes, relations.scores(facts).numpy()
    is_sole = is_known & has_rivals(indexes, facts) & (include_known is not False)
    chances = softmax_by(is_known.astype(np.int64), scores) * ~is_known
    if is_sole.any():
        chances = np.where(is_sole, KNOWN_SHARE / is_sole.sum(), chances * (1 - KNOWN_SHARE))
    scores[is_sole] = scores.max()
    order = np.lexsort((~is_sole, -scores))
    order = order[(is_sole | ~is_known | bool(include_known))[order]]
    names = indexes.graph.vocabulary
    assert names is not None
    columns = (column[order].tolist() for column in (facts.relations, scores, chances, is_known))
    rows = zip(*columns, strict=True)
    return [RelationPrediction(names.relations[relation], *rest) for relation, *rest in rows]
