"""Noticing columns whose order means nothing, before a split lets mirror images leak."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from rhkh_ext.data.dataset import Dataset
from rhkh_ext.data.facts import Facts, Ids, offsets_of
from rhkh_ext.data.hashing import distinct, first_occurrences
from rhkh_ext.data.merging import restate_dataset
from rhkh_ext.data.names import show_all
from rhkh_ext.data.options import Notes

_NEARLY_ALL = 0.95
_MIN_FACTS = 20
_MIN_VALUES = 8  # Columns of a few values, such as yes and no, mirror each other by chance.
_SAMPLE = 10_000
_MAX_PAIRS = 3


def with_detected_symmetry(data: Dataset) -> Dataset:
    """Makes columns symmetric if nearly every training fact has its mirror image.

    That must hold in each relation that has the columns. If it holds in only some, as it does in
    most graphs of triples, they keep their roles and a note names them.
    """
    vocabulary, notes = data.vocabulary, Notes(data.notes)
    if vocabulary.qualifiers or data.read_options.get("symmetric") is not None:
        return data
    columns = list(map(vocabulary.headings, range(data.num_relations)))
    symmetric: list[str] = []
    for pair in _swapped_columns(data.train, columns):
        if {*pair} & {*vocabulary.separate} or (symmetric and not {*pair} & {*symmetric}):
            continue
        mirrored, total = _count_mirrored(data.train, columns, pair)
        is_mirrored = mirrored >= _NEARLY_ALL * total
        is_table = data.num_relations == 1 and vocabulary.columns[0]
        if is_mirrored.all() and total.sum() >= _MIN_FACTS:
            symmetric += [name for name in pair if name not in symmetric]
        elif len(found := np.flatnonzero(is_mirrored & (total >= _MIN_FACTS))):
            notes.tell(
                f"nearly every fact of {show_all([vocabulary.relations[r] for r in found])} has "
                "its mirror image, which makes the held-out ones easy to predict"
            )
        elif is_table and mirrored[0] >= max(_MIN_FACTS, total[0] / 2):
            notes.warn(
                f"{mirrored[0] / total[0]:.0%} of the rows have their mirror image. If the order "
                f'of these columns means nothing, pass `symmetric="{",".join(pair)}"`'
            )
    if not symmetric:
        return data
    restated = restate_dataset(data, replace(vocabulary, columns=[*columns], symmetric=symmetric))
    restated = restated.with_facts(distinct)
    notes.warn(
        f"nearly every row has its mirror image in {show_all(symmetric)}, so these columns are "
        f"symmetric and {len(data.train):,} rows are {len(restated.train):,} facts. If their "
        'order matters, pass `symmetric="none"`'
    )
    return replace(restated, overlap=restated.count_overlap())


def _swapped_columns(facts: Facts, columns: list[list[str]]) -> list[tuple[str, str]]:
    """Finds the pairs of columns that mirror images most often swap, unless those are rare."""
    # A fact and its mirror image have the same sum of ids, so both or neither are sampled.
    sums = np.add.reduceat(facts.entities, facts.offsets[:-1])
    facts = facts[np.flatnonzero(sums % (len(sums) // _SAMPLE | 1) == 0)]
    first = first_occurrences(replace(facts, explicit_roles=np.zeros_like(facts.entities)))
    later = np.flatnonzero(first != np.arange(len(facts)))
    # Where every fact has its mirror image, half of them repeat an earlier fact's entities.
    sizes = np.bincount(facts.relations)
    repeats = np.bincount(facts.relations[later], minlength=len(sizes))
    if 5 * len(later) < len(facts) and (repeats < 0.4 * np.maximum(sizes, _MIN_FACTS)).all():
        return []
    one, other = facts[later], facts[first[later]]
    differs = one.entities != other.entities
    is_swap = np.bincount(one.owners[differs], minlength=len(one)) == 2
    roles = one.roles[differs & is_swap[one.owners]].reshape(-1, 2).tolist()
    swaps = zip(one.relations[is_swap].tolist(), roles, strict=True)
    counts = Counter((columns[relation][a], columns[relation][b]) for relation, (a, b) in swaps)
    return [pair for pair, _ in counts.most_common(_MAX_PAIRS) if pair[0] != pair[1]]


def _count_mirrored(
    facts: Facts, columns: list[list[str]], pair: tuple[str, str]
) -> tuple[Ids, Ids]:
    """Counts by relation the facts whose mirror image exists, and those that differ from theirs."""
    swapped = []
    for names in columns:
        roles = list(range(len(names)))
        if set(pair) <= set(names):
            a, b = map(names.index, pair)
            roles[a], roles[b] = b, a
        swapped += roles
    starts = offsets_of([len(names) for names in columns])
    mirrors = np.array(swapped)[starts[facts.relations][facts.owners] + facts.roles]
    both = Facts.concatenate([facts, replace(facts, explicit_roles=mirrors)])
    first = first_occurrences(both)[len(facts) :]
    differs = first != np.arange(len(facts))
    values = np.count_nonzero(np.bincount(facts.entities[mirrors != facts.roles]))
    is_mirrored = differs & (first < len(facts)) & (values >= _MIN_VALUES)
    return (
        np.bincount(facts.relations[is_mirrored], minlength=len(columns)),
        np.bincount(facts.relations[differs], minlength=len(columns)),
    )
