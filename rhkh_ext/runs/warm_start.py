"""Starts a run from an older run's facts and weights."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from torch.nn.utils.parametrize import type_before_parametrizations

from rhkh_ext.data import SPLITS, Dataset, Facts, ReadOptions, Vocabulary
from rhkh_ext.data.hashing import absent_from, distinct, first_occurrences, repeats_in
from rhkh_ext.data.merging import id_maps, merge_vocabularies, restate, restate_dataset
from rhkh_ext.data.names import column_key
from rhkh_ext.data.options import Notes, Options
from rhkh_ext.data.splitting import HELD_OUT_SHARE, hold_out
from rhkh_ext.errors import UserError
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models import Model
from rhkh_ext.runs.loading import first_misfit
from rhkh_ext.runs.run import Run
from rhkh_ext.training.seeding import seeded

log = logging.getLogger("rhkh_ext")

# Fewer added facts than this all go to train, since so few would measure little if held out.
MIN_FACTS_TO_SPLIT = 100


def copy_weights(old: Run, model: Model, vocabulary: Vocabulary) -> None:
    """The rows that `Model.rows` lists are matched by name. New rows keep their random start."""
    matches = id_maps(vocabulary, old.data.vocabulary)
    weights = old.model.state_dict()
    with seeded(0):
        kind = type_before_parametrizations(model)
        if misfit := first_misfit(kind(Hypergraph.of(old.data), model.settings), weights):
            raise UserError(
                f"the run to start from has another shape of {misfit!r}: keep its model and "
                "the settings that size it, such as dim, layers, filters and bilinear"
            )
    for name, ours in model.state_dict().items():
        if name not in weights:  # such as the qualifiers' vectors, if the older facts had none
            continue
        theirs = weights[name].to(ours)
        # A tensor with a part for each position grows or shrinks with the largest arity.
        corner = [slice(min(sizes)) for sizes in zip(ours.shape, theirs.shape, strict=True)]
        if name in model.rows:
            rows = matches[model.rows[name]]
            ours[np.flatnonzero(rows >= 0), *corner[1:]] = theirs[rows[rows >= 0], *corner[1:]]
        else:
            ours[*corner] = theirs[*corner]
    found = {kind: f"{(rows >= 0).sum():,} of {len(rows):,}" for kind, rows in matches.items()}
    log.info("warm start: took %s entities and %s relations", found["entity"], found["relation"])


def with_added_facts(old: Dataset, source: Any, options: ReadOptions, seed: int) -> Dataset:
    """Joins the facts of `old` and of `source`."""
    from rhkh_ext.data.loading import separate_splits  # imports pyarrow

    given = read_beside(old, source, options)
    offered = _all_facts(given)
    _check_related(old.vocabulary, offered)
    old = restate_dataset(old, given.vocabulary)
    added = len(absent_from(_all_facts(old), distinct(offered)))
    splits = {
        split: Facts.concatenate([absent_from(offered, old.splits[split]), facts])
        for split, facts in given.splits.items()
    }
    drawn = _empty_splits(given)
    if drawn and added >= MIN_FACTS_TO_SPLIT:
        # The draw is over all of train, so that it keeps every entity there. The older facts that
        # it takes are put back below. The older draw's seed would take mostly new facts, since the
        # older facts that it favours have left train.
        shares = [HELD_OUT_SHARE] * len(drawn)
        splits["train"], *parts = hold_out(splits["train"], shares, seed + len(old.train))
        for split, part in zip(drawn, parts, strict=True):
            splits[split] = Facts.concatenate([splits[split], part])
    aux = distinct(Facts.concatenate([old.aux, given.aux]))
    train, valid, test = splits.values()
    data = replace(old, train=train, valid=valid, test=test, aux=aux, notes=list(old.notes))
    if any(given.count_overlap().values()):
        data = separate_splits(data)
    data = _keep_older_splits(data, old, drawn)

    # Predictions draw on all held-out facts but those that the user supplied as such.
    supplied = [s for s in old.drawn if len(absent_from(old.splits[s], given.splits[s]))]
    still_drawn = tuple(split for split in old.drawn if split not in supplied)
    parts = [data.aux, *(old.splits[split] for split in supplied)]
    parts += [absent_from(old.splits[s], data.splits[s]) for s in drawn if s not in still_drawn]
    aux = absent_from(data.train, distinct(Facts.concatenate(parts)))
    data = replace(data, aux=aux, drawn=still_drawn).with_repeats(given.repeats)
    Notes(data.notes).tell(f"warm start: added {added:,} new fact(s) to the older run's")
    return data


def with_only_given_facts(old: Dataset, source: Any, options: ReadOptions, seed: int) -> Dataset:
    """Reads only `source`, and splits it so that no fact which `old` trained on is held out."""
    from rhkh_ext.data.loading import complete, read_dataset

    given = read_dataset(source, **options)
    data = complete(given, seed)
    if not (id_maps(data.vocabulary, old.vocabulary)["entity"] >= 0).any():
        raise UserError("the run to start from has no entity in common with this data")
    count = len(_all_facts(old))
    old = restate_dataset(old, data.vocabulary)  # which leaves out the facts with unknown names
    dropped = count - int((data.split_of(_all_facts(old)) < len(SPLITS)).sum())
    Notes(data.notes).tell(f"warm start: dropped {dropped:,} of the older run's {count:,} facts")
    return _keep_older_splits(data, old, _empty_splits(given))


def read_beside(old: Dataset, source: Any, options: ReadOptions) -> Dataset:
    """Reads `source` the way that `old` was read, into a vocabulary that extends the old one."""
    from rhkh_ext.data.loading import locate, read_dataset
    from rhkh_ext.data.lookup import read_new_facts

    _check_same_columns(old.vocabulary, options)
    if isinstance(source, Dataset) or (sources := locate(source)) is None:
        data = read_dataset(source, **options)
        data = restate_dataset(data, merge_vocabularies(old.vocabulary, data.vocabulary))
        return data.with_facts(distinct)
    vocabulary, parts = old.vocabulary, {}
    for split, item in sources.items():
        vocabulary, facts = read_new_facts(item, vocabulary, like=old.read_options, **options)
        parts[split] = facts, vocabulary
    found = {split: restate(*part, vocabulary)[0] for split, part in parts.items()}
    train, valid, test, aux = (distinct(found.get(s, Facts.empty())) for s in (*SPLITS, "aux"))
    return Dataset(vocabulary, train, valid, test, aux=aux, repeats=repeats_in(found["train"]))


def has_nothing_new(old: Dataset, source: Any, options: ReadOptions) -> bool:
    given = read_beside(old, source, options)
    known = _all_facts(restate_dataset(old, given.vocabulary))
    return not len(absent_from(known, _all_facts(given)))


def _check_same_columns(old: Vocabulary, options: ReadOptions) -> None:
    checked = Options.of(options)
    for option in "symmetric", "separate", "ordered":
        asked, before = getattr(checked, option), {*map(column_key, getattr(old, option))}
        if asked is not None and (
            not {*map(column_key, asked)} <= before or (before and not asked)
        ):
            raise UserError(
                f"the run to start from has other `{option}` columns: leave that out, or give all "
                "the facts and pass `forget=True`"
            )


def _check_related(old: Vocabulary, facts: Facts) -> None:
    """Requires the facts to share an entity or relation with `old`, whose ids they extend."""
    if facts.entities.min() >= len(old.entities) and facts.relations.min() >= len(old.relations):
        raise UserError("the run to start from has no entity in common with this data")


def _keep_older_splits(data: Dataset, old: Dataset, drawn: Collection[str]) -> Dataset:
    """Moves the facts that `old` trained on to train. Both data sets have the same vocabulary.

    The `drawn` splits, which the user did not give, also take back the facts that they held before.
    """
    facts = _all_facts(data)
    now = np.repeat(np.arange(len(SPLITS)), [len(part) for part in data.splits.values()])
    before, free = old.split_of(facts), [0, *map(SPLITS.index, drawn)]

    # A fact that a benchmark has in two splits stays in both, as it does without a warm start.
    is_first = first_occurrences(facts) == np.arange(len(facts))
    labels = np.where(is_first & (before == 0), 0, now)
    if moved := int(((labels != now) & ~np.isin(now, free)).sum()):
        Notes(data.notes).warn(
            f"{moved:,} valid or test fact(s) moved to train, since the older run trained on them"
        )
    returns = np.isin(before, free[1:]) & np.isin(now, free) & is_first
    labels = np.where(returns, before, labels)
    train, valid, test = (facts[labels == label] for label in range(len(SPLITS)))
    return replace(data, train=train, valid=valid, test=test)


def _all_facts(data: Dataset) -> Facts:
    return Facts.concatenate(list(data.splits.values()))


def _empty_splits(data: Dataset) -> list[str]:
    return [split for split, facts in data.splits.items() if not len(facts)]
