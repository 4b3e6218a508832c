"""The best entities for many queries, worked out a block at a time."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.data.facts import offsets_of
from rhkh_ext.prediction.columns import FactColumns, Spelling, fact_records

_ROWS_CHUNK = 1 << 17


@dataclass(frozen=True)
class Completions:
    vocabulary: Vocabulary
    queries: Facts
    top: int
    topk: Callable[[Facts], tuple[Tensor, ...]]  # some queries' scores and ids

    key: ClassVar[str] = "queries"

    def tables(self, spell: Spelling) -> Iterator[pa.Table]:
        """A row for each prediction. `query` and `rank` count from 1."""
        taken = ("query", "rank", "entity", "score")
        columns = FactColumns(self.vocabulary, self.queries, taken, spell)
        for start, queries, scores, ids in self._blocks():
            rows, places = np.nonzero(ids >= 0)
            yield pa.table(
                {
                    "query": start + rows + 1,
                    **columns.of(queries, rows),
                    "rank": places + 1,
                    "entity": columns.entities(ids[rows, places]),
                    "score": scores[rows, places],
                }
            )

    def json_lines(self) -> Iterator[str]:
        """An object for each query. Arrow writes the predictions much faster than `json`."""
        entities = self.vocabulary.cells
        names = pa.array(
            (f'{{"entity": {json.dumps(name)}' for name in entities), pa.large_string()
        )
        for _, queries, scores, ids in self._blocks():
            found = ids >= 0
            numbers = pa.array(scores[found], pa.float64()).cast(pa.string())
            starts = names.take(ids[found]).cast(pa.string())
            objects = pc.binary_join_element_wise(starts, ', "score": ', numbers, "}", "")
            lists = pa.ListArray.from_arrays(offsets_of(found.sum(1)), objects)
            asked = fact_records(self.vocabulary, queries)
            for record, best in zip(asked, pc.binary_join(lists, ", ").to_pylist(), strict=True):
                yield f'{json.dumps(record)[:-1]}, "predictions": [{best}]}}'

    def _blocks(self) -> Iterator[tuple[int, Facts, np.ndarray, np.ndarray]]:
        step = max(_ROWS_CHUNK // min(self.top, len(self.vocabulary.entities)), 1)
        for start in range(0, len(self.queries), step):
            queries = self.queries[start : start + step]
            scores, ids = self.topk(queries)[:2]
            yield start, queries, scores.numpy(), ids.numpy()
