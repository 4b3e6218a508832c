"""Telling facts apart in near-linear time, whatever their arity."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from rhkh_ext.data.facts import Facts, Ids

Hashes = NDArray[np.uint64]

_BLOCK = 1 << 14  # facts hashed at a time, so that the temporaries stay in cache


def splitmix64(values: NDArray[np.integer], salt: int = 0) -> Hashes:
    """SplitMix64: a one-to-one map under which nearby numbers look unrelated."""
    bits = values.astype(np.uint64)
    bits += np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def fact_hashes(facts: Facts, salt: int = 0) -> Hashes:
    """One number per fact; equal facts get equal numbers."""
    hashes = np.empty(len(facts), dtype=np.uint64)
    for start in range(0, len(facts), _BLOCK):
        rows = slice(start, start + _BLOCK)
        offsets = facts.offsets[start : start + _BLOCK + 1]
        places = slice(offsets[0], offsets[-1])
        roles = None if facts.explicit_roles is None else facts.explicit_roles[places]
        block = Facts(facts.relations[rows], offsets - offsets[0], facts.entities[places], roles)
        terms = splitmix64(block.entities.astype(np.int64) | block.roles << 32, salt)
        sums = np.add.reduceat(terms, block.offsets[:-1])
        hashes[rows] = splitmix64(sums ^ splitmix64(block.relations, ~salt))
    return hashes


def first_occurrences(facts: Facts, salt: int = 0) -> Ids:
    """For each fact, the index of the first fact equal to it."""
    hashes = fact_hashes(facts, salt)
    ordered = np.sort(hashes)  # This is far quicker than argsort, which only repeats need.
    is_new = ordered[1:] != ordered[:-1]
    first = np.arange(len(facts))
    if is_new.all():
        return first
    order, starts = np.argsort(hashes), np.flatnonzero(np.r_[True, is_new])
    first[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
    repeats = np.flatnonzero(first != np.arange(len(facts)))
    if same_facts(facts[repeats], facts[first[repeats]]):
        return first
    return first_occurrences(facts, salt + 1)  # two different facts shared a hash


def absent_from(others: Facts, facts: Facts) -> Facts:
    """Gives the `facts` that are not among `others`, in order."""
    first = first_occurrences(Facts.concatenate([others, facts]))[len(others) :]
    return facts[first >= len(others)]


def distinct(facts: Facts) -> Facts:
    """The first of each set of equal facts, in order."""
    is_first = first_occurrences(facts) == np.arange(len(facts))
    return facts if is_first.all() else facts[is_first]


def repeats_in(facts: Facts) -> Facts:
    """The facts that `distinct` leaves out."""
    return facts[first_occurrences(facts) != np.arange(len(facts))]


def same_facts(a: Facts, b: Facts) -> bool:
    a, b = a.sorted_pairs(), b.sorted_pairs()
    return (
        np.array_equal(a.relations, b.relations)
        and np.array_equal(a.offsets, b.offsets)
        and np.array_equal(a.entities, b.entities)
        and np.array_equal(a.roles, b.roles)
    )
