"""Lays facts out as the columns of a table, under the user's own column names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rhkh_ext.data import Facts, Vocabulary, spelling
from rhkh_ext.data.facts import Ids
from rhkh_ext.data.spelling import TableLayout
from rhkh_ext.prediction.queries import OPEN

Spelling = Callable[[str], str]


class FactColumns:
    """`relation`, then the columns of the relations in `facts`, or `entity_1`, ... if they have
    none. A name that is among `taken` gets an underscore."""

    def __init__(
        self, vocabulary: Vocabulary, facts: Facts, taken: Collection[str], spell: Spelling
    ) -> None:
        self._layout = TableLayout(vocabulary, facts)
        self._spell = spell
        self.header: list[str] = []
        for name in self._layout.header:
            label = name
            while label in (*taken, "relation", *self.header):
                label += "_"
            self.header.append(label)
        self._entities = pa.array(map(spell, [*vocabulary.cells, OPEN]), pa.large_string())
        self._labels = pa.array(map(spell, self.header), pa.large_string())

    def entities(self, ids: Ids) -> pa.Array:
        return self._entities.take(ids)

    def labels(self, facts: Facts, positions: Ids) -> pa.Array:
        """For each fact, the name of the column that its given position is in."""
        return self._labels.take(self._layout.of(facts)[2][facts.offsets[:-1] + positions])

    def of(self, facts: Facts, rows: Ids | slice = slice(None)) -> dict[str, pa.Array]:
        """A row for each of `facts[rows]`."""
        names, which, places = self._layout.of(facts)
        cells = np.full((len(self.header), len(facts)), -1)
        cells[places, facts.owners] = facts.entities % len(self._entities)  # -1 becomes `OPEN`
        columns = (self._entities.take(pa.array(ids, mask=ids < 0)) for ids in cells[:, rows])
        relations = pa.array(map(self._spell, names), pa.large_string()).take(which[rows])
        return {"relation": relations, **dict(zip(self.header, columns, strict=True))}


def fact_records(vocabulary: Vocabulary, facts: Facts) -> Iterator[dict[str, Any]]:
    """Each fact for JSON, with None in an open position. A fact with gaps names its columns."""
    for fact in spelling.spell(facts, vocabulary):
        columns = {"columns": fact.columns} if fact.has_gaps else {}
        yield {"relation": fact.relation, "entities": fact.cells, **columns}
