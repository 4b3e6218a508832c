"""Starting from an older run's weights, when facts, entities or relations have been added."""

from __future__ import annotations

import logging
from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np
import torch

from rhkh_ext.data import SPLITS, Dataset, Facts, Vocabulary
from rhkh_ext.data.facts import Ids
from rhkh_ext.data.hashing import first_occurrences
from rhkh_ext.data.options import Notes
from rhkh_ext.errors import UserError
from rhkh_ext.models import Model
from rhkh_ext.runs.run import Run, first_misfit

log = logging.getLogger("rhkh_ext")


def copy_weights(old: Run, model: Model, vocabulary: Vocabulary) -> None:
    """Rows that `Model.rows` lists are matched by name; new ones keep their random start."""
    matches = _matches(old.data.vocabulary, vocabulary)
    if not (matches["entity"] >= 0).any():
        raise UserError("the run to start from has no entity in common with this data")
    weights = old.model.state_dict()
    with torch.random.fork_rng(devices=[]):
        if misfit := first_misfit(type(model)(old.model.graph, model.settings), weights):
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
    matches = _matches(old.vocabulary, data.vocabulary)
    facts = Facts.concatenate(list(data.splits.values()))
    # A name that the old run lacks becomes an id that none of its facts has.
    relations = np.where(matches["relation"] < 0, old.num_relations, matches["relation"])
    entities = np.where(matches["entity"] < 0, old.num_entities, matches["entity"])
    renamed = Facts(relations[facts.relations], facts.offsets, entities[facts.entities])
    earlier, given = _labels(old), _labels(data)
    first = first_occurrences(Facts.concatenate([*old.splits.values(), renamed]))[len(earlier) :]
    before = np.append(earlier, -1)[np.minimum(first, len(earlier))]

    # A fact that the user put in two splits stays in both, as it does without a warm start.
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
    ids = {kind: {key: i for i, key in enumerate(keys)} for kind, keys in _keys(old).items()}
    return {
        kind: np.array([ids[kind].get(key, -1) for key in keys], dtype=np.int64)
        for kind, keys in _keys(new).items()
    }


def _keys(vocabulary: Vocabulary) -> dict[str, list[Hashable]]:
    relations = list(zip(vocabulary.relations, vocabulary.arities, strict=True))
    return {
        "entity": list(vocabulary.entities),
        "relation": list(relations),
        "slot": [(name, arity, place) for name, arity in relations for place in range(arity)],
    }
