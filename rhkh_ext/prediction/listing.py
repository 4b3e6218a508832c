"""Facts with some values beside each, as `score` and `discover` give them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from rhkh_ext.data import SPLITS, Facts, Vocabulary
from rhkh_ext.data.facts import Ids
from rhkh_ext.prediction.columns import FactColumns, Spelling, fact_records

_ROWS_CHUNK = 1 << 16


@dataclass(frozen=True)
class Listing:
    vocabulary: Vocabulary
    facts: Facts
    values: dict[str, np.ndarray]  # by column, a value for each fact
    order: Ids

    key: ClassVar[str] = "facts"

    def worst_first(self) -> Listing:
        return replace(self, order=np.argsort(self.values["score"], kind="stable"))

    def tables(self, spell: Spelling) -> Iterator[pa.Table]:
        columns = FactColumns(self.vocabulary, self.facts, self.values, spell)
        for facts, values in self._blocks(spell):
            if "worst_position" in values:
                values["worst_position"] = columns.labels(facts, values["worst_position"])
            yield pa.table(columns.of(facts) | values)

    def json_lines(self) -> Iterator[str]:
        """Here `worst_position` is an index into `entities`."""
        for facts, values in self._blocks(str):
            rows = pa.table(values).to_pylist()
            for record, row in zip(fact_records(self.vocabulary, facts), rows, strict=True):
                yield json.dumps(record | row)

    def _blocks(self, spell: Spelling) -> Iterator[tuple[Facts, dict[str, Any]]]:
        # These columns hold indexes into a list of names. One past the end, or -1, is no name.
        cells, relations = self.vocabulary.cells, self.vocabulary.relations
        lists = {"worst_entity": cells, "suggestion": cells, "likelier_relation": relations}
        names = {
            column: pa.array([*map(spell, own), None], pa.large_string())
            for column, own in (lists | {"known_in": list(SPLITS)}).items()
            if column in self.values
        }
        for start in range(0, max(len(self.order), 1), _ROWS_CHUNK):
            rows = self.order[start : start + _ROWS_CHUNK]
            values = {column: own[rows] for column, own in self.values.items()}
            named = {column: own.take(values[column] % len(own)) for column, own in names.items()}
            yield self.facts[rows], values | named
