"""N-ary facts as triples, for models that take nothing else."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from rhkh_ext.data.dataset import Dataset
from rhkh_ext.data.facts import Facts, Ids, offsets_of, per_position
from rhkh_ext.data.hashing import first_occurrences
from rhkh_ext.data.options import Notes
from rhkh_ext.data.spelling import shapes_of
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

MAX_TRIPLES = 500_000_000


def reify(data: Dataset) -> Dataset:
    """A new entity per fact, linked to the entity at position `p` of `r` by the relation `r_p`."""
    vocabulary = data.vocabulary
    prefix = "fact:"
    while any(name.startswith(prefix) for name in vocabulary.entities):
        prefix = "_" + prefix
    slots = offsets_of(vocabulary.arities)
    parts, next_id = [], data.num_entities
    for facts in data.splits.values():
        owners = facts.owners
        relations = slots[facts.relations[owners]] + facts.roles
        parts.append(_triples(next_id + owners, relations, facts.entities))
        next_id += len(facts)
    names = [
        f"{name}_{_label(vocabulary, relation, role)}"
        for relation, name in enumerate(vocabulary.relations)
        for role in range(vocabulary.arities[relation])
    ]
    new_entities = [f"{prefix}{number}" for number in range(next_id - data.num_entities)]
    return _binary(data, vocabulary.entities + new_entities, names, parts)


def star_to_clique(data: Dataset) -> Dataset:
    """The triple `(e_i, r_i_j, e_j)` for each `i < j`.

    Different facts share pairs. Each triple stays only in the first split that has it, so that
    valid and test hold nothing seen in training.
    """
    vocabulary = data.vocabulary
    facts = Facts.concatenate(list(data.splits.values()))
    counts = facts.arities * (facts.arities - 1) // 2
    if counts.sum() > MAX_TRIPLES:
        raise UserError(
            f"the cliques would have {counts.sum():,} triples, over the limit of "
            f'{MAX_TRIPLES:,}: pass `to="reified"`'
        )
    shapes, which = shapes_of(facts)
    ids: dict[str, int] = {}
    pairs = [list(combinations(range(len(shape.roles)), 2)) for shape in shapes]
    links = []
    for (relation, roles), own_pairs in zip(shapes, pairs, strict=True):
        name, labels = (
            vocabulary.relations[relation],
            [_label(vocabulary, relation, r) for r in roles],
        )
        links.append(
            [ids.setdefault(f"{name}_{labels[i]}_{labels[j]}", len(ids)) for i, j in own_pairs]
        )
    relations, names = per_position(links, which), list(ids)
    starts = np.repeat(facts.offsets[:-1], counts)
    heads, tails = (
        facts.entities[
            starts + per_position([[pair[side] for pair in own] for own in pairs], which)
        ]
        for side in (0, 1)
    )
    triples = _triples(heads, relations, tails)

    first = first_occurrences(triples)
    bounds = offsets_of(counts)[offsets_of([len(part) for part in data.splits.values()])]
    parts = []
    for split, start, end in zip(data.splits, bounds, bounds[1:], strict=False):
        own = np.arange(start, end)
        parts.append(triples[own[first[own] == own]])
        if seen := len(np.unique(first[own][first[own] < start])):
            Notes(data.notes).tell(f"left {seen:,} triple(s) of an earlier split out of {split}")
    return _binary(data, vocabulary.entities, names, parts)


def _label(vocabulary: Vocabulary, relation: int, role: int) -> str:
    is_qualifier = role >= 2 and vocabulary.takes_qualifiers(relation)
    return vocabulary.role_name(relation, role) if is_qualifier else str(role)


def _triples(heads: Ids, relations: Ids, tails: Ids) -> Facts:
    return Facts(relations, 2 * np.arange(len(heads) + 1), np.stack([heads, tails], 1).ravel())


def _binary(data: Dataset, entities: list[str], names: list[str], parts: list[Facts]) -> Dataset:
    vocabulary = Vocabulary(entities, names, [2] * len(names), [None] * len(names))
    data = replace(data, repeats=Facts.empty())
    return replace(data, vocabulary=vocabulary, train=parts[0], valid=parts[1], test=parts[2])
