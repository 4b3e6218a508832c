"""Carrying facts from one vocabulary to another by their names."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rhkh_ext.data.dataset import Dataset
from rhkh_ext.data.facts import Facts, Ids, offsets_of, per_position
from rhkh_ext.data.hashing import absent_from
from rhkh_ext.data.names import column_key, show, unique_keys
from rhkh_ext.data.qualifiers import unqualified
from rhkh_ext.data.spelling import (
    OPEN,
    Shape,
    canonical,
    column_places,
    find_shape,
    shapes_of,
    spell_shape,
)
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError


def merge(old: Dataset, new: Dataset) -> tuple[Dataset, Dataset]:
    """Restates both data sets in their merged vocabulary. Their facts keep their order."""
    vocabulary = merge_vocabularies(old.vocabulary, new.vocabulary)
    return restate_dataset(old, vocabulary), restate_dataset(new, vocabulary)


def merge_vocabularies(old: Vocabulary, new: Vocabulary) -> Vocabulary:
    """Gives a vocabulary that covers both. Old entities, relations and roles keep their ids.

    New names come after the old ones, and so do a relation's new columns. Slots therefore move
    when a relation gains a column; `id_maps` says where to.
    """
    relations, arities, columns = list(old.relations), list(old.arities), list(old.columns)
    for source, name in enumerate(new.relations):
        theirs = new.columns[source]
        if (target := old.relation_ids.get(name, -1)) < 0:
            relations.append(name)
            arities.append(new.arities[source])
            columns.append(theirs)
            continue
        places = _matching_columns(new, source, old, target)
        if max(places) < 0:
            raise UserError(
                f"{show(name)} has {new.arities[source]} entities in the new facts but "
                f"{old.arities[target]} in the old ones, and its columns do not match by name"
            )
        if theirs and (added := [theirs[i] for i, place in enumerate(places) if place < 0]):
            columns[target] = [*(columns[target] or theirs[:2]), *added]
            arities[target] += len(added)
    return replace(
        old,
        entities=old.entities + [name for name in new.entities if name not in old.entity_ids],
        relations=relations,
        arities=arities,
        columns=columns,
        qualifiers=list(dict.fromkeys(old.qualifiers + new.qualifiers)),
    )


def id_maps(source: Vocabulary, target: Vocabulary) -> dict[str, Ids]:
    """For each "entity", "relation", "slot" and "qualifier" of `source`, its id in `target` or -1.

    A slot is one column of one relation. Columns match by name, or by position if the names differ.
    """
    relations, slots, starts = [], [], offsets_of(target.arities).tolist()
    for relation, name in enumerate(source.relations):
        match = target.relation_ids.get(name, -1)
        places = _matching_columns(source, relation, target, match)
        relations.append(match if max(places) >= 0 else -1)
        slots += [starts[match] + place if place >= 0 else -1 for place in places]
    found = {
        "entity": _entity_map(source, target),
        "relation": relations,
        "slot": slots,
        "qualifier": [target.qualifier_ids.get(name, -1) for name in source.qualifiers],
    }
    return {kind: np.array(ids, dtype=np.int64) for kind, ids in found.items()}


def restate(
    facts: Facts, source: Vocabulary, target: Vocabulary
) -> tuple[Facts, NDArray[np.bool_]]:
    """Restates facts or queries in the target's ids. The mask marks those that it can express."""
    shapes, which = shapes_of(facts)
    found = [_matching_shape(shape, source, target) for shape in shapes]
    relations = np.array([shape.relation for shape in found], dtype=np.int64)[which]
    is_open = facts.entities == OPEN
    entities = np.where(is_open, OPEN, _entity_map(source, target)[facts.entities])
    kept = relations >= 0
    kept[facts.owners[(entities < 0) & ~is_open]] = False
    roles = per_position([shape.roles for shape in found], which)
    return canonical(Facts(relations, facts.offsets, entities, roles)[kept], target), kept


def restate_dataset(data: Dataset, vocabulary: Vocabulary) -> Dataset:
    """Restates the data in a vocabulary that covers its own."""

    def restated(facts: Facts) -> Facts:
        return restate(facts, data.vocabulary, vocabulary)[0]

    return replace(data.with_facts(restated, vocabulary), repeats=restated(data.repeats))


def same_data(stored: Dataset, given: Dataset) -> bool:
    """Whether both have the same facts in the same splits.

    An older run may have had fixed roles where `given` has qualifiers or symmetric columns. Its
    split was then drawn from other ids, so only the facts are compared.
    """
    old, new = stored.vocabulary, given.vocabulary
    if (old.qualifiers, old.symmetric) == (new.qualifiers, new.symmetric):
        return stored.fingerprint == given.fingerprint
    ours, kept = restate(Facts.concatenate(list(stored.splits.values())), old, new)
    theirs = Facts.concatenate(list(given.splits.values()))
    return bool(kept.all()) and not len(absent_from(ours, theirs)) + len(absent_from(theirs, ours))


def _entity_map(source: Vocabulary, target: Vocabulary) -> Ids:
    if source.entities is target.entities:
        return np.arange(len(source.entities))
    if sorted(map(column_key, source.separate)) != sorted(map(column_key, target.separate)):
        raise UserError(
            "the two sets of facts keep different columns separate: give both the same `separate`"
        )
    return np.array([target.entity_ids.get(name, -1) for name in source.entities], dtype=np.int64)


def _matching_columns(
    source: Vocabulary, relation: int, target: Vocabulary, match: int
) -> list[int]:
    """Finds each column of the source's relation in the target's. A missing one gets -1."""
    arity = source.arities[relation]
    if match < 0:
        return [-1] * arity
    ours, theirs = source.columns[relation] or [], target.columns[match] or []
    known = {key: place for place, key in enumerate(unique_keys(theirs))}
    by_name = [known.get(key, -1) for key in unique_keys(ours)]
    shared, same_arity = sum(place >= 0 for place in by_name), arity == target.arities[match]
    has_qualifiers = source.takes_qualifiers(relation) or target.takes_qualifiers(match)
    if shared == arity or (shared >= 2 and (has_qualifiers or not same_arity)):
        return by_name
    if has_qualifiers and 2 in (arity, target.arities[match]):
        return [0, 1, *[-1] * (arity - 2)]
    return list(range(arity)) if same_arity else [-1] * arity


def _matching_shape(shape: Shape, source: Vocabulary, target: Vocabulary) -> Shape:
    """Restates a shape in the target's ids. Its relation is -1 if the target lacks it."""
    blank, width = spell_shape(source, shape), len(shape.roles)
    match = target.relation_ids.get(blank.relation, -1)
    nothing = Shape(-1, shape.roles)
    if unqualified(blank.relation, width, blank.columns)[1] and (
        match < 0 or source.takes_qualifiers(shape.relation)
    ):
        try:
            return find_shape(target, blank.relation, width, blank.columns)
        except UserError:
            return nothing
    places = _matching_columns(source, shape.relation, target, match)
    moved = [places[place] for place in column_places(source, shape)]
    if min(moved) < 0:
        return nothing
    roles = target.column_roles(match)
    return Shape(match, tuple(roles[place] for place in moved))
