"""The names behind entity and relation ids."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rhkh_ext.data.names import normalise, to_name, to_number, unknown
from rhkh_ext.data.qualifiers import MAIN_COLUMNS, numbered_columns, unqualified
from rhkh_ext.errors import UserError

_ITEM_TYPES: dict[str, set[type]] = {
    "entities": {str},
    "relations": {str},
    "arities": {int},
    "columns": {list, type(None)},
}
_NAME_LISTS = ("qualifiers", "symmetric", "separate", "ordered")  # saved only if they are not empty

# Says whether a cell is a value that suits an ordered column, which it gets as an index.
ValueTest = Callable[[int, str], bool]


@dataclass(frozen=True)
class Vocabulary:
    """An id is an index into `entities` or `relations`.

    A relation's arity is its number of columns, and a role is an index into them. The `symmetric`
    columns of a relation all have the role of the first. A column after the first two whose name
    is in `qualifiers` shares a vector with that qualifier in every other relation. A query may use
    a qualifier that is not among its relation's columns: qualifier `q` then has the role
    `arity + q`.

    An entity of a `separate` column is named after it, as in `user=1`. `cells` has the plain text.
    """

    entities: list[str] = field(repr=False)
    relations: list[str] = field(repr=False)
    arities: list[int] = field(repr=False)
    columns: list[list[str] | None] = field(repr=False)  # per relation, its positions' names
    qualifiers: list[str] = field(default_factory=list, repr=False)
    symmetric: list[str] = field(default_factory=list, repr=False)  # column names
    separate: list[str] = field(default_factory=list, repr=False)  # column names
    ordered: list[str] = field(default_factory=list, repr=False)  # column names

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.entities):,} entities, {len(self.relations):,} relations)"

    @cached_property
    def entity_ids(self) -> dict[str, int]:
        return dict(zip(self.entities, range(len(self.entities)), strict=True))

    @cached_property
    def relation_ids(self) -> dict[str, int]:
        return dict(zip(self.relations, range(len(self.relations)), strict=True))

    @cached_property
    def qualifier_ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.qualifiers)}

    @cached_property
    def cells(self) -> list[str]:
        """Each entity as the user's files write it: `1`, not `user=1`."""
        names = self.entities
        for prefix in {self.prefix(column) for column in self.separate}:
            pairs = zip(self.entities, names, strict=True)
            names = [name[len(prefix) :] if name.startswith(prefix) else c for name, c in pairs]
        return names

    def headings(self, relation: int) -> list[str]:
        """Gives the names of the relation's columns, or numbered ones if it has none."""
        return self.columns[relation] or numbered_columns(self.arities[relation])

    def prefix(self, column: str | None) -> str:
        """What the names of this column's entities start with. It is empty unless separate."""
        if column not in self.separate:
            return ""
        return f"{self.symmetric[0] if column in self.symmetric else column}="

    def role_prefix(self, relation: int, role: int) -> str:
        columns = self.columns[relation] or []
        return self.prefix(columns[role]) if role < len(columns) else ""

    def takes_qualifiers(self, relation: int) -> bool:
        """Whether the relation is a predicate, with a subject, an object and any qualifiers."""
        return self._predicates[relation]

    @cached_property
    def _predicates(self) -> list[bool]:
        known = set(self.qualifiers)
        # Runs of format 2 have a relation with fixed roles for each mix, such as `P1+P7`.
        return [
            bool(known and columns and columns[:2] == MAIN_COLUMNS and known >= set(columns[2:]))
            and not unqualified(name, len(columns or ()), columns)[1]
            for name, columns in zip(self.relations, self.columns, strict=True)
        ]

    def entity_values(self) -> NDArray[np.float64]:
        """Each entity's numeric value, or NaN. An ISO date's value is its days since 1970."""
        return np.array([to_number(cell) for cell in self.cells], dtype=np.float64)

    def role_axis(self, relation: int, role: int) -> int:
        """The role's index in `ordered`, or -1."""
        if role >= self.arities[relation]:
            name = self.qualifiers[role - self.arities[relation]]
        else:
            name = columns[role] if (columns := self.columns[relation]) else ""
        return self.ordered.index(name) if name in self.ordered else -1

    def slot_axes(self) -> list[int]:
        """For each relation's columns, and then each qualifier, its index in `ordered`, or -1."""
        roles = ((r, role) for r, arity in enumerate(self.arities) for role in range(arity))
        shared = [self.ordered.index(q) if q in self.ordered else -1 for q in self.qualifiers]
        return [self.role_axis(*role) for role in roles] + shared

    def column_roles(self, relation: int) -> list[int]:
        """The role of each of the relation's columns."""
        columns = self.columns[relation] or []
        shared = [place for place, name in enumerate(columns) if name in self.symmetric]
        return [shared[0] if p in shared else p for p in range(self.arities[relation])]

    def role_name(self, relation: int, role: int) -> str:
        """The name of the role's column or columns, or else its number from 0."""
        if role >= self.arities[relation]:
            return self.qualifiers[role - self.arities[relation]]
        if not (columns := self.columns[relation]):
            return str(role)
        roles = self.column_roles(relation)
        return ", ".join(name for name, own in zip(columns, roles, strict=True) if own == role)

    def slot_qualifiers(self) -> list[int]:
        """For each column of each relation, its index in `qualifiers`, or -1."""
        return [
            self.qualifier_ids.get(columns[place], -1) if columns and place >= 2 else -1
            for arity, columns in zip(self.arities, self.columns, strict=True)
            for place in range(arity)
        ]

    def entity_id(self, name: str, prefix: str = "") -> int:
        """`prefix` is that of the column which the name stands in."""
        name = normalise(to_name(name))
        if prefix and (prefix + name in self.entity_ids or not name.startswith(prefix)):
            name = prefix + name
        # The reader sorts names, so a few look-ups need not wait for a dictionary of millions.
        index = bisect_left(self.entities, name)
        if self.entities[index : index + 1] == [name]:
            return index
        return _find("entity", name, self.entity_ids, self.entities)

    def relation_id(self, name: str) -> int:
        return _find("relation", normalise(to_name(name)), self.relation_ids, self.relations)

    def to_json(self) -> dict[str, Any]:
        return {
            "entities": self.entities,
            "relations": self.relations,
            "arities": self.arities,
            "columns": self.columns,
            **{key: getattr(self, key) for key in _NAME_LISTS if getattr(self, key)},
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Vocabulary:
        for key, allowed in _ITEM_TYPES.items():
            items = saved.get(key) if isinstance(saved, dict) else None
            if not isinstance(items, list) or not set(map(type, items)) <= allowed:
                raise UserError(f"the saved vocabulary is damaged: it has no valid '{key}'")
        if not len(saved["relations"]) == len(saved["arities"]) == len(saved["columns"]):
            raise UserError("the saved vocabulary is damaged: its relation lists differ in length")
        return cls(**{key: saved[key] for key in (*_ITEM_TYPES, *_NAME_LISTS) if key in saved})


def _find(kind: str, name: str, ids: dict[str, int], names: list[str]) -> int:
    if name not in ids:
        raise UserError(unknown(kind, name, names))
    return ids[name]
