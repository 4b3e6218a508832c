"""Holding facts out of training while every entity and relation stays in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rhkh_ext.data.dataset import SPLITS, Dataset
from rhkh_ext.data.facts import Facts, Ids, offsets_of
from rhkh_ext.data.hashing import fact_hashes, splitmix64
from rhkh_ext.data.names import column_key, show, unknown
from rhkh_ext.data.options import Notes
from rhkh_ext.data.spelling import column_ids
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

HELD_OUT_SHARE = 0.1


def hold_out(
    facts: Facts, shares: Sequence[float], seed: int, names: Vocabulary | None = None
) -> list[Facts]:
    """The facts kept for training, then one part per share.

    The choice depends on the seed and on the set of facts, not on their order. Parts come out
    smaller than asked where more would take an entity's or relation's last fact. But with
    `names`, ordered values and the keys of a table's rows may then leave train.
    """
    sizes = np.array([max(1, round(share * len(facts))) if share else 0 for share in shares])
    least = np.minimum(sizes, 1)
    if least.sum() >= len(facts):
        raise UserError(
            f"{len(facts)} distinct fact(s) are too few to hold some out of training: "
            f"give at least {least.sum() + 1}"
        )
    order = np.argsort(splitmix64(fact_hashes(facts), seed))
    needed = _cover(facts, order, spare=int(sizes.sum()))[order]
    if names and np.count_nonzero(~needed) < sizes.sum():
        headings, columns = column_ids(names, facts)
        is_single = np.bincount(facts.entities)[facts.entities] == 1
        is_key = np.bincount(columns, is_single) >= 0.9 * np.bincount(columns)
        is_value = is_key[columns] & (facts.arities > 3)[facts.owners]
        is_value |= np.isin(headings, names.ordered)[columns]
        alike = replace(facts, entities=np.where(is_value, len(names.entities), facts.entities))
        needed = _cover(alike, order, spare=int(sizes.sum()))[order]
    free = int(np.clip(np.count_nonzero(~needed), least.sum(), len(facts) - 1))
    if free < sizes.sum():
        extra = offsets_of(sizes - least)
        sizes = least + np.diff(extra * (free - least.sum()) // extra[-1])
    held = np.concatenate([order[~needed][::-1], order[needed]])[: sizes.sum()]
    part = np.zeros(len(facts), dtype=np.int8)
    part[held] = np.repeat(np.arange(1, len(sizes) + 1), sizes)
    return [facts[part == index] for index in range(len(sizes) + 1)]


def hold_out_by(data: Dataset, column: str, shares: Sequence[float], seed: int) -> Dataset:
    """Splits train by one column: its latest values if it is ordered, or else whole groups.

    Facts with the same value stay together, so the shares are met only roughly.
    """
    vocabulary, facts = data.vocabulary, data.train
    names, columns = column_ids(vocabulary, facts)
    if not (matches := [name for name in names if column_key(name) == column_key(column)]):
        raise UserError(f"`by`: {unknown('column', column, names, 20)}")
    wanted = vocabulary.symmetric if matches[0] in vocabulary.symmetric else matches
    is_key = np.isin(columns, [names.index(name) for name in wanted])
    is_ordered = matches[0] in vocabulary.ordered
    random = splitmix64(np.arange(data.num_entities), seed).astype(np.float64)
    values = np.nan_to_num(vocabulary.entity_values(), nan=-np.inf) if is_ordered else random
    keys = np.full(len(facts), -np.inf)  # A fact without a value stays in train.
    np.maximum.at(keys, facts.owners[is_key], values[facts.entities[is_key]])

    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if len(sizes) < 3:
        raise UserError(f"{show(column)} has too few values for three splits")
    ends = np.cumsum(sizes) / len(facts)
    last_train = min(int(np.abs(ends - (1 - sum(shares))).argmin()), len(sizes) - 3)
    last_valid = min(
        max(int(np.abs(ends - (1 - shares[1])).argmin()), last_train + 1), len(sizes) - 2
    )
    part = np.searchsorted([last_train, last_valid], groups)
    train, valid, test = (facts[part == index] for index in range(3))
    how = "the latest values" if is_ordered else f"whole groups, with seed {seed},"
    Notes(data.notes).tell(
        f"of {len(facts):,} facts, held out {len(valid):,} for valid and {len(test):,} for test, "
        f"as {how} of {show(matches[0])}"
    )
    return replace(data, train=train, valid=valid, test=test)


def _cover(facts: Facts, order: Ids, spare: int) -> NDArray[np.bool_]:
    """Marks facts that together hold every entity and relation.

    It tries to leave at least `spare` facts unmarked.
    """
    arities = facts.arities
    # A fact with an entity that occurs once has to stay, so such facts are the first choice.
    is_single = np.bincount(facts.entities) == 1
    forced = np.logical_or.reduceat(is_single[facts.entities], facts.offsets[:-1])
    order = np.concatenate([order[forced[order]], order[~forced[order]]])
    rank = np.empty(len(facts), dtype=np.int32)
    rank[order] = np.arange(len(facts))

    needed = np.zeros(len(facts), dtype=bool)
    for ids, ranks in (facts.entities, np.repeat(rank, arities)), (facts.relations, rank):
        earliest = np.full(ids.max() + 1, len(facts), dtype=np.int32)
        np.minimum.at(earliest, ids, ranks)
        needed[order[earliest[earliest < len(facts)]]] = True
    if (short := spare - np.count_nonzero(~needed)) > 0:
        _release(facts, needed, order[(needed & ~forced)[order]], int(short))
    return needed


def _release(facts: Facts, needed: NDArray[np.bool_], candidates: Ids, most: int) -> None:
    """Unmarks up to `most` candidates whose names all occur in other marked facts."""
    marked = facts[needed]
    entity_uses = np.bincount(marked.entities).tolist()
    relation_uses = np.bincount(marked.relations).tolist()
    for fact in candidates:
        relation = facts.relations[fact]
        entities = facts.entities[facts.offsets[fact] : facts.offsets[fact + 1]].tolist()
        if relation_uses[relation] > 1 and all(
            entity_uses[entity] > entities.count(entity) for entity in entities
        ):
            needed[fact] = False
            relation_uses[relation] -= 1
            for entity in entities:
                entity_uses[entity] -= 1
            if (most := most - 1) == 0:
                return


def unseen_in_train(data: Dataset) -> dict[str, Any]:
    """How many entities and relations train lacks, and how many facts of each split hold one."""
    new_entity = np.ones(data.num_entities, dtype=bool)
    new_entity[data.train.entities] = False
    new_relation = np.bincount(data.train.relations, minlength=data.num_relations) == 0
    counts = {}
    for split in SPLITS[1:]:
        facts = data.splits[split]
        is_new = new_relation[facts.relations]
        is_new[facts.owners[new_entity[facts.entities]]] = True
        counts[split] = int(is_new.sum())
    return {
        "entities": int(new_entity.sum()),
        "relations": int(new_relation.sum()),
        "facts": counts,
    }
