"""Starting from an older run's weights, when facts, entities or relations have been added."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rhkh_ext.data import SPLITS, Dataset, Facts, Vocabulary
from rhkh_ext.data.facts import Ids, offsets_of
from rhkh_ext.data.hashing import first_occurrences
from rhkh_ext.data.names import column_key
from rhkh_ext.data.options import Notes
from rhkh_ext.errors import UserError
from rhkh_ext.models import Model
from rhkh_ext.runs.loading import first_misfit
from rhkh_ext.runs.run import Run
from rhkh_ext.training.seeding import seeded

log = logging.getLogger("rhkh_ext")


def copy_weights(old: Run, model: Model, vocabulary: Vocabulary) -> None:
    """Rows that `Model.rows` lists are matched by name; new ones keep their random start."""
    matches = _matches(old.data.vocabulary, vocabulary)
    if not (matches["entity"] >= 0).any():
        raise UserError("the run to start from has no entity in common with this data")
    weights = old.model.state_dict()
    with seeded(0):
        if misfit := first_misfit(type(model)(old.graph, model.settings), weights):
            raise UserError(
                f"the run to start from has another shape of {misfit!r}: keep its model and "
                "the settings that size it, such as dim, layers and filters"
            )
    for name, ours in model.state_dict().items():
        theirs = weights[name].to(ours.device)
        # What has a part for each position grows or shrinks with the largest arity.
        corner = [slice(min(sizes)) for sizes in zip(ours.shape, theirs.shape, strict=True)]
        if name in model.rows:
            rows = matches[model.rows[name]]
            ours[np.flatnonzero(rows >= 0), *corner[1:]] = theirs[rows[rows >= 0], *corner[1:]]
        else:
            ours[*corner] = theirs[*corner]
    found = {kind: f"{(rows >= 0).sum():,} of {len(rows):,}" for kind, rows in matches.items()}
    log.info("warm start: took %s entities and %s relations", found["entity"], found["relation"])


def keep_splits_honest(data: Dataset, old: Dataset, carved: Collection[str]) -> Dataset:
    """What the old weights were trained on cannot be held out now, and so goes to train.

    The `carved` splits, which were drawn from train and not given, take back what they held before.
    """
    facts = Facts.concatenate(list(data.splits.values()))
    renamed = _in_old_terms(facts, old.vocabulary, data.vocabulary)
    earlier, given = _labels(old), _labels(data)
    first = first_occurrences(Facts.concatenate([*old.splits.values(), renamed]))[len(earlier) :]
    before = np.append(earlier, -1)[np.minimum(first, len(earlier))]

    # A fact that a benchmark has in two splits stays in both, as it does without a warm start.
    is_free = first_occurrences(facts) == np.arange(len(facts))
    labels = np.where(is_free & (before == 0), 0, given)
    drawn = [SPLITS.index(split) for split in carved]
    labels = np.where(np.isin(before, drawn) & np.isin(given, [0, *drawn]), before, labels)
    if (labels == given).all():
        return data
    notes = list(data.notes)
    Notes(notes).warn(
        f"{(labels != given).sum():,} fact(s) went back to the split that they had in the older "
        "run, so that nothing it was trained on is held out"
    )
    train, valid, test = (facts[labels == label] for label in range(len(SPLITS)))
    return replace(data, train=train, valid=valid, test=test, notes=notes)


def _labels(data: Dataset) -> Ids:
    return np.repeat(np.arange(len(SPLITS)), [len(part) for part in data.splits.values()])


def _matches(old: Vocabulary, new: Vocabulary) -> dict[str, Ids]:
    """For each new entity, relation and slot, its old id or -1."""
    relations, slots, starts = [], [], offsets_of(old.arities)
    for name, arity, columns in zip(new.relations, new.arities, new.columns, strict=True):
        relation = old.relation_ids.get(name, -1)
        if relation < 0 or old.arities[relation] != arity:
            relations.append(-1)
            slots += [-1] * arity
            continue
        relations.append(relation)
        before, now = (list(map(column_key, c or [])) for c in (old.columns[relation], columns))
        is_reordered = len(set(now)) == arity and set(before) == set(now)
        places = map(before.index, now) if is_reordered else range(arity)
        slots += [starts[relation] + place for place in places]
    entities = [old.entity_ids.get(name, -1) for name in new.entities]
    found = {"entity": entities, "relation": relations, "slot": slots}
    return {kind: np.array(ids, dtype=np.int64) for kind, ids in found.items()}


def _in_old_terms(facts: Facts, old: Vocabulary, new: Vocabulary) -> Facts:
    """The facts with the old ids and order of columns. A new name gets an id that is not in use."""
    matches = _matches(old, new)
    relations, entities = matches["relation"][facts.relations], matches["entity"][facts.entities]
    slots = matches["slot"][
        offsets_of(new.arities)[facts.relations][facts.owners] + facts.positions
    ]
    return Facts(
        np.where(relations < 0, len(old.relations), relations),
        facts.offsets,
        np.where(entities < 0, len(old.entities), entities)[np.lexsort((slots, facts.owners))],
    )
