"""The names behind entity and relation ids."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rhkh_ext.data.names import normalise, to_name, unknown
from rhkh_ext.errors import UserError

_ITEM_TYPES: dict[str, set[type]] = {
    "entities": {str},
    "relations": {str},
    "arities": {int},
    "columns": {list, type(None)},
}


@dataclass(frozen=True)
class Vocabulary:
    """An id is an index into `entities` or `relations`."""

    entities: list[str] = field(repr=False)
    relations: list[str] = field(repr=False)
    arities: list[int] = field(repr=False)
    columns: list[list[str] | None] = field(repr=False)  # per relation, its positions' names

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.entities):,} entities, {len(self.relations):,} relations)"

    @cached_property
    def entity_ids(self) -> dict[str, int]:
        return dict(zip(self.entities, range(len(self.entities)), strict=True))

    @cached_property
    def relation_ids(self) -> dict[str, int]:
        return dict(zip(self.relations, range(len(self.relations)), strict=True))

    def entity_id(self, name: str) -> int:
        name = normalise(to_name(name))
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
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Vocabulary:
        for key, allowed in _ITEM_TYPES.items():
            items = saved.get(key) if isinstance(saved, dict) else None
            if not isinstance(items, list) or not set(map(type, items)) <= allowed:
                raise UserError(f"the saved vocabulary is damaged: it has no valid '{key}'")
        if not len(saved["relations"]) == len(saved["arities"]) == len(saved["columns"]):
            raise UserError("the saved vocabulary is damaged: its relation lists differ in length")
        return cls(saved["entities"], saved["relations"], saved["arities"], saved["columns"])


def _find(kind: str, name: str, ids: dict[str, int], names: list[str]) -> int:
    if name not in ids:
        raise UserError(unknown(kind, name, names))
    return ids[name]
