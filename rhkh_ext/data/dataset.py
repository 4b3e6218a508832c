"""A vocabulary with its train, valid and test facts."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from rhkh_ext.data.catalogue import BENCHMARKS
from rhkh_ext.data.facts import Facts, Ids, offsets_of
from rhkh_ext.data.hashing import absent_from, fact_hashes, first_occurrences
from rhkh_ext.data.vocabulary import Vocabulary

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    vocabulary: Vocabulary
    train: Facts
    valid: Facts
    test: Facts
    notes: list[str] = field(default_factory=list)  # how the files were understood
    read_options: dict[str, Any] = field(default_factory=dict)  # pass as `like` to `read_facts`
    duplicates: dict[str, int] = field(default_factory=dict)  # repeated rows dropped, by source
    overlap: dict[str, int] = field(default_factory=dict)  # facts in two sources, as `train_test`

    # Facts that are given at test time and not trained on: a benchmark's, or those added to a run.
    aux: Facts = field(default_factory=Facts.empty)
    drawn: tuple[str, ...] = ()  # the splits that were held out of train, and not supplied
    # The further copies of the rows that the user gave more than once. They are not trained on.
    repeats: Facts = field(default_factory=Facts.empty)

    def __repr__(self) -> str:
        counts = " / ".join(f"{len(facts):,}" for facts in self.splits.values())
        return (
            f"Dataset({self.num_entities:,} entities, {self.num_relations:,} relations, "
            f"{counts} facts)"
        )

    @property
    def splits(self) -> dict[str, Facts]:
        return dict(zip(SPLITS, (self.train, self.valid, self.test), strict=True))

    @property
    def num_entities(self) -> int:
        return len(self.vocabulary.entities)

    @property
    def num_relations(self) -> int:
        return len(self.vocabulary.relations)

    @property
    def arities(self) -> list[int]:
        return self.vocabulary.arities

    def with_facts(
        self, change: Callable[[Facts], Facts], vocabulary: Vocabulary | None = None
    ) -> Dataset:
        """A copy in which `change` has been applied to each split and to `aux`."""
        train, valid, test, aux = map(change, (*self.splits.values(), self.aux))
        vocabulary = vocabulary or self.vocabulary
        return replace(self, vocabulary=vocabulary, train=train, valid=valid, test=test, aux=aux)

    def with_repeats(self, repeats: Facts) -> Dataset:
        """Adds the copies of facts that have none yet, so that giving a file twice adds nothing."""
        more = absent_from(self.repeats, repeats)
        return replace(self, repeats=Facts.concatenate([self.repeats, more]))

    def count_overlap(self) -> dict[str, int]:
        """How many facts each pair of splits shares."""
        return {
            f"{a}_{b}": len(later) - len(absent_from(earlier, later))
            for (a, earlier), (b, later) in combinations(self.splits.items(), 2)
        }

    def split_of(self, facts: Facts) -> Ids:
        """The index in `SPLITS` of the first split that has each fact, or one past the last."""
        splits = list(self.splits.values())
        ends = offsets_of([len(split) for split in splits])[1:]
        first = first_occurrences(Facts.concatenate([*splits, facts]))[ends[-1] :]
        return np.searchsorted(ends, first, side="right")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of each split's named facts. The files' form and row order do not change it."""
        digest = hashlib.sha256()
        parts = [
            "\0".join(self.vocabulary.entities).encode(),
            "\0".join(self.vocabulary.relations).encode(),
            *(np.sort(fact_hashes(f)).astype("<u8").tobytes() for f in self.splits.values()),
        ]
        if len(self.aux):
            parts.append(np.sort(fact_hashes(self.aux)).astype("<u8").tobytes())
        for part in parts:
            digest.update(len(part).to_bytes(8, "little"))
            digest.update(part)
        return digest.hexdigest()[:32]

    @property
    def benchmark(self) -> str | None:
        """The published benchmark that has exactly these facts, if any."""
        return next((b.name for b in BENCHMARKS if b.fingerprint == self.fingerprint), None)
