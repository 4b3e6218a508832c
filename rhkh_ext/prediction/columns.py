"""Lays facts out as the columns of a table, under the user's own column names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.data.facts import Ids, offsets_of
from rhkh_ext.prediction.queries import OPEN

Spelling = Callable[[str], str]
_MAX_NAMED_COLUMNS = 100  # unless one relation needs more


class FactColumns:
    """`relation`, then the columns of the relations in `facts`, or `entity_1`, ... if they have
    none. A name that is among `taken` gets an underscore."""

    def __init__(
        self, vocabulary: Vocabulary, facts: Facts, taken: Collection[str], spell: Spelling
    ) -> None:
        used = np.unique(facts.relations).tolist()
        columns = {relation: vocabulary.columns[relation] or [] for relation in used}
        header = list(dict.fromkeys(name for names in columns.values() for name in names))
        width = int(facts.arities.max(initial=0))
        is_named = all(len(set(columns[r])) == vocabulary.arities[r] for r in used)
        if not is_named or len(header) > max(width, _MAX_NAMED_COLUMNS):
            header = [f"entity_{position + 1}" for position in range(width)]
            columns = {relation: header[: vocabulary.arities[relation]] for relation in used}

        self._starts = offsets_of(vocabulary.arities)
        self._places = np.zeros(self._starts[-1], dtype=np.int64)  # each slot's column
        for relation, names in columns.items():
            self._places[self._starts[relation] :][: len(names)] = list(map(header.index, names))
        self.header: list[str] = []
        for name in header:
            label = name
            while label in (*taken, "relation", *self.header):
                label += "_"
            self.header.append(label)
        self._entities = pa.array(map(spell, [*vocabulary.entities, OPEN]), pa.large_string())
        self._relations = pa.array(map(spell, vocabulary.relations), pa.large_string())
        self._labels = pa.array(map(spell, self.header), pa.large_string())

    def entities(self, ids: Ids) -> pa.Array:
        return self._entities.take(ids)

    def labels(self, relations: Ids, positions: Ids) -> pa.Array:
        """The name of the column that each of these positions is in."""
        return self._labels.take(self._places[self._starts[relations] + positions])

    def of(self, facts: Facts, rows: Ids | slice = slice(None)) -> dict[str, pa.Array]:
        """A row for each of `facts[rows]`."""
        owners, cells = facts.owners, np.full((len(self.header), len(facts)), -1)
        places = self._places[self._starts[facts.relations[owners]] + facts.positions]
        cells[places, owners] = facts.entities % len(self._entities)  # -1 is the last name, `OPEN`
        columns = (self._entities.take(pa.array(ids, mask=ids < 0)) for ids in cells[:, rows])
        relations = self._relations.take(facts.relations[rows])
        return {"relation": relations, **dict(zip(self.header, columns, strict=True))}


def fact_records(vocabulary: Vocabulary, facts: Facts) -> Iterator[dict[str, Any]]:
    """Each fact for JSON, with None in an open position."""
    names = [vocabulary.entities[i] if i >= 0 else None for i in facts.entities.tolist()]
    bounds = pairwise(facts.offsets.tolist())
    for relation, (start, end) in zip(facts.relations.tolist(), bounds, strict=True):
        yield {"relation": vocabulary.relations[relation], "entities": names[start:end]}
