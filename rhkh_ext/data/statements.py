"""Facts that still go by name: what every format is read into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rhkh_ext.data.facts import Ids, offsets_of, ranges
from rhkh_ext.data.rows import EMPTY, Codes, Mask, Rows, occurring


@dataclass(frozen=True, eq=False)
class Statements:
    """Fact `i` applies `relation_names[relations[i]]` to the cells of row `i` of `entities`."""

    format: str
    relation_names: list[str]  # a name may occur twice
    relations: Ids
    entities: Rows  # here a row may end in empty cells
    columns: dict[str, list[str]] = field(default_factory=dict)  # by relation

    @classmethod
    def with_relation_in(cls, rows: Rows, column: int, format: str) -> Statements:
        names, relations = group_by(rows, rows.column(column))
        return cls(format, names, relations, rows.without_column(column))

    def __len__(self) -> int:
        return len(self.relations)

    def select(self, keep: Mask) -> Statements:
        return replace(self, relations=self.relations[keep], entities=self.entities.select(keep))

    def shapes(self) -> tuple[list[tuple[str, int]], Ids]:
        """The pairs of relation and arity that occur, and each fact's index among them."""
        arities = self.entities.widths
        longest = np.zeros(len(self.relation_names), dtype=np.int64)
        np.maximum.at(longest, self.relations, arities)
        starts = offsets_of(longest + 1)
        used, index = renumber(starts[self.relations] + arities, starts[-1])
        owners = np.searchsorted(starts, used, side="right") - 1
        pairs = zip(owners.tolist(), (used - starts[owners]).tolist(), strict=True)
        return [(self.relation_names[owner], arity) for owner, arity in pairs], index


@dataclass(frozen=True)
class Known:
    """What a training file or a vocabulary has shown, which settles how to read another file."""

    arities: dict[str, int]
    columns: dict[str, list[str]]
    options: dict[str, Any]  # how the training file was read
    is_entity: Callable[[str], bool] | None = None  # None where new entities are welcome


def renumber(codes: Codes | Ids, size: int) -> tuple[Ids, Ids]:
    """The distinct codes, all below `size`, and each code's index among them."""
    seen = occurring(codes, size)
    return np.flatnonzero(seen), (np.cumsum(seen) - 1)[codes]


def group_by(rows: Rows, codes: Codes) -> tuple[list[str], Ids]:
    """The distinct names among `codes`, and each code's index among them."""
    used, index = renumber(codes, len(rows.names))
    return rows.spell(used), index


def pick_cells(rows: Rows, groups: Ids, picks: Sequence[Sequence[int]]) -> Rows:
    """Each row cut down to the columns that `picks` lists for its group, in that order."""
    sizes = np.array([len(pick) for pick in picks], dtype=np.int64)
    flat = np.array([column for pick in picks for column in pick], dtype=np.int64)
    widths = sizes[groups]
    offsets = offsets_of(widths)
    cells = np.empty(offsets[-1], dtype=np.int32)
    step = 1 << 16  # keeps the index arrays small
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        columns = flat[ranges(offsets_of(sizes)[groups[block]], widths[block])]
        starts = np.repeat(rows.offsets[:-1][block], widths[block])
        picked = rows.cells.take(starts + columns, mode="clip")
        picked[columns >= np.repeat(rows.widths[block], widths[block])] = EMPTY
        cells[offsets[start] : offsets[start] + len(picked)] = picked
    return replace(rows, cells=cells, offsets=offsets)
