"""Facts as integer ids, stored ragged so that one long fact does not widen the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ids = NDArray[np.int64]


def offsets_of(lengths: ArrayLike) -> Ids:
    """Gives the offset at which each segment starts, and then the total length."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Ids, lengths: Ids) -> Ids:
    """Concatenates `range(start, start + length)` for each start and length."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def per_position(lists: Sequence[Sequence[int]], which: Ids) -> Ids:
    """Joins `lists[i]` for each `i` in `which`."""
    sizes = np.array([len(items) for items in lists], dtype=np.int64)
    flat = np.array([item for items in lists for item in items], dtype=np.int64)
    return flat[ranges(offsets_of(sizes)[which], sizes[which])]


@dataclass(frozen=True, eq=False)
class Facts:
    """A fact is a relation and a list of (role, entity) pairs.

    Fact `i` has the relation `relations[i]` and the positions `offsets[i]:offsets[i + 1]`. A role
    is an index into the relation's columns. A fact may lack a role or have it several times. The
    reader sorts each fact's pairs, so that equal facts have equal arrays.
    """

    relations: Ids  # (facts,)
    offsets: Ids  # (facts + 1,)
    entities: Ids  # (positions,)
    explicit_roles: Ids | None = None  # (positions,); None if every fact has the roles 0, 1, ...

    @classmethod
    def empty(cls) -> Facts:
        nothing = np.empty(0, dtype=np.int64)
        return cls(nothing, offsets_of(nothing), nothing)

    @classmethod
    def from_padded(cls, rows: ArrayLike) -> Facts:
        """From rows `(relation, e_1, ...)` padded with -1."""
        table = np.asarray(rows)
        if table.ndim != 2 or table.shape[1] == 0 or table.dtype.kind not in "iu":
            raise ValueError(
                f"facts must be integer rows (relation, e_1, ...), got {table.dtype} {table.shape}"
            )
        table = table.astype(np.int64, copy=False)
        filled = table[:, 1:] != -1
        gaps = np.flatnonzero((filled[:, 1:] & ~filled[:, :-1]).any(axis=1))
        if len(gaps):
            raise ValueError(f"fact {gaps[0]} has padding before its last entity")
        return cls(table[:, 0].copy(), offsets_of(filled.sum(axis=1)), table[:, 1:][filled])

    @classmethod
    def concatenate(cls, parts: Sequence[Facts]) -> Facts:
        has_roles = any(part.explicit_roles is not None for part in parts)
        return cls(
            np.concatenate([part.relations for part in parts]),
            offsets_of(np.concatenate([part.arities for part in parts])),
            np.concatenate([part.entities for part in parts]),
            np.concatenate([part.roles for part in parts]) if has_roles else None,
        )

    def padded(self) -> Ids:
        """Rows `(relation, e_1, ...)` padded with -1."""
        rows = np.full((len(self), 1 + self.arities.max(initial=0)), -1, dtype=np.int64)
        rows[:, 0] = self.relations
        rows[self.owners, 1 + self.positions] = self.entities
        return rows

    def __len__(self) -> int:
        return len(self.relations)

    def __getitem__(self, which: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Facts:
        starts = self.offsets[:-1][which]
        arities = self.offsets[1:][which] - starts
        places = ranges(starts, arities)
        roles = None if self.explicit_roles is None else self.explicit_roles[places]
        return Facts(self.relations[which], offsets_of(arities), self.entities[places], roles)

    def keeping(self, is_kept: NDArray[np.bool_]) -> Facts:
        """The same facts with only the marked positions, which keep their roles."""
        offsets = offsets_of(is_kept)[self.offsets]
        return Facts(self.relations, offsets, self.entities[is_kept], self.roles[is_kept])

    def sorted_pairs(self) -> Facts:
        """The same facts, with each one's pairs sorted by role and then by entity."""
        if self.explicit_roles is None:
            return self
        roles, entities = self.explicit_roles.copy(), self.entities.copy()
        steps = np.diff(roles)
        descents = 1 + np.flatnonzero((steps < 0) | (steps == 0) & (np.diff(entities) < 0))
        # Most facts are sorted already, and sorting is slow, so only the others are touched.
        owners = np.searchsorted(self.offsets, descents, side="right") - 1
        unsorted = np.unique(owners[descents != self.offsets[owners]])
        arities = self.arities[unsorted]
        places = ranges(self.offsets[unsorted], arities)
        order = places[np.lexsort((entities[places], roles[places], np.repeat(unsorted, arities)))]
        roles[places], entities[places] = roles[order], entities[order]
        return Facts(self.relations, self.offsets, entities, roles)

    @property
    def roles(self) -> Ids:
        """The role of each item of `entities`."""
        return self.positions if self.explicit_roles is None else self.explicit_roles

    @property
    def arities(self) -> Ids:
        return np.diff(self.offsets)

    @property
    def owners(self) -> Ids:
        """The fact that each item of `entities` belongs to."""
        return np.repeat(np.arange(len(self)), self.arities)

    @property
    def positions(self) -> Ids:
        """Where in its fact each item of `entities` stands, from 0."""
        return np.arange(len(self.entities)) - np.repeat(self.offsets[:-1], self.arities)
